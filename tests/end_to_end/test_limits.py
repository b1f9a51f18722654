"""Past a limit, the command line refuses: in a process of its own, with little memory and little time."""

import json
import os
import re
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eval_pipeline.core.common import cells
from eval_pipeline.core.common import settings as config
from eval_pipeline.core.tables import limits
from tests.support.drafts import cases, loaded, says
from tests.support.repo import ROOT, make_repo

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the caps")

# Imports once, then forks for each suite, so that each has the caps to itself.
CAPPED = """
import gc, os, resource, sys
import eval_pipeline.features.authoring.freeze, eval_pipeline.core.contracts.draft, pandas, pyarrow.parquet, ruamel.yaml
from eval_pipeline.cli.main import command_tree, execute
command_tree()
gc.freeze()
gc.set_threshold(50_000, 20, 100)  # as the command line does
for suite in sys.argv[1:]:
    if not (child := os.fork()):
        resource.setrlimit(resource.RLIMIT_DATA, (1500 * 10**6,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
        os.dup2(os.open(suite + ".json", os.O_WRONLY | os.O_CREAT), 1)
        os._exit(execute(["freeze", suite, "--reason", "a test", "--by", "author", "--json"]))
    os.waitpid(child, 0)
"""
HEAD = "decision: Good?\ngraders: {g: {kind: contains, value: x}}\n"
SHEET = '<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"><sheetData>{}</sheetData>{}</worksheet>'


def sparse(size, start=b""):
    def write(path):
        path.write_bytes(start)
        os.truncate(path, size)

    return write


def text(make):
    return lambda path: path.write_text(make())


def workbook(rows, after="", strings="", declared=None):
    def write(path):
        openpyxl.Workbook().save(path)
        with zipfile.ZipFile(path) as book:
            parts = {name: book.read(name) for name in book.namelist()}
        parts["xl/worksheets/sheet1.xml"] = SHEET.format(rows, after)
        parts["xl/sharedStrings.xml"] = f"<sst><si><t>{strings}</t></si></sst>"
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as book:
            for name, content in parts.items():
                book.writestr(name, content)
            if declared:
                book.getinfo("xl/worksheets/sheet1.xml").file_size = declared

    return write


def cell(place, value="x"):
    return f'<row r="{re.sub("[A-Z]", "", place)}"><c r="{place}" t="inlineStr"><is><t>{value}</t></is></c></row>'


def parquet(make):
    return lambda path: pq.write_table(pa.table({"input": make()}), path, store_schema=False, compression="zstd")


def repeated():
    return pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["x" * 500_000])


def empty_rows(path):
    group = pa.table({"input": pa.nulls(10**7)})
    with pq.ParquetWriter(path, group.schema) as writer:
        for _ in range(21):
            writer.write_table(group)


def doubling(first, form):
    return f"a0: &a0 {first}\n" + "".join(f"a{n}: &a{n} {form.replace('@', f'*a{n - 1}')}\n" for n in range(1, 40))


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


MERGED = '<mergeCells><mergeCell ref="A2:A5000"/></mergeCells>'
FILES = {
    "file.jsonl": (sparse(5 * 10**9), "over 4 GB"),
    "line.jsonl": (sparse(3 * 10**9, b'{"input": "x"}\n'), "line 2: over 64 MB"),
    "line.csv": (sparse(3 * 10**9, b"input\n"), "line 2: over 64 MB"),
    "row.parquet": (parquet(lambda: ["x", "x" * 65 * 10**6]), "row 2: over 64 MB"),
    "pipe.csv": (os.mkfifo, "not a regular file"),
    "deep.jsonl": (text(lambda: '{"input": "x"}\n{"input": ' + "[" * 101 + "]" * 101 + "}"), "row 2, column 'input'"),
    "abyss.json": (text(lambda: "[" * 10**7), "100 levels"),
    "keys.jsonl": (text(lambda: lines({"input": n, f"k{n}": 1} for n in range(100_000))), "16,384 columns"),
    "wide.csv": (text(lambda: "input," + ",".join(map(str, range(200_000))) + "\nx\n"), "16,384 columns"),
    "quotes.csv": (text(lambda: "input,reference\nx,['" + "\\'" * 200_000 + "\nx,y\n"), "same input"),
    "packed.xlsx": (workbook(cell("A1"), declared=2 * 10**9), "unpacks to over 1 GB"),
    "understated.xlsx": (workbook(cell("A1", "x" * 10**6), declared=100), "not a readable workbook"),
    "shared.xlsx": (workbook('<row><c t="s"><v>0</v></c></row>' * 50_000, strings="x" * 10**6), "unpacks to over 1 GB"),
    "merged.xlsx": (
        workbook(cell("A1") + cell("A2", "x" * 10**6) + "".join(cell(f"B{n}") for n in range(3, 5000)), MERGED),
        "unpacks to over 1 GB",
    ),
    "corners.xlsx": (workbook(cell("A1") + cell("XFD1048576")), "100,000,000 cells"),
    "corner.xlsx": (workbook(cell("XFD1048576")), "100,000,000 cells"),
    "repeats.parquet": (parquet(repeated), "unpacks to over 4 GB"),
    "listed.parquet": (parquet(lambda: pa.ListArray.from_arrays([0, 100_000], repeated())), "unpacks to over 4 GB"),
    "rows.parquet": (empty_rows, "200,000,000 cells"),
    "slices.jsonl": (text(lambda: lines([{"input": "x", "tags": list(range(100_001))}])), "100,000 slices"),
    "size.yaml": (sparse(10**9), "over 4 MB"),
    "deep.yaml": (text(lambda: "a: " + "[" * 10**5), "100 levels"),
    "loop.yaml": (text(lambda: "a: &a [*a]"), "100 levels"),
    "aliases.yaml": (text(lambda: doubling("x", "[@, @]")), "100,000 values"),
    "merges.yaml": (text(lambda: doubling("{k: v}", "{<<: [@, @]}")), "100,000 values"),
    "texts.yaml": (text(lambda: doubling("x" * 20_000, "[@, @]")), "aliases written out"),
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    root = make_repo(tmp_path_factory.mktemp("limits")).root
    for name, (write, _) in FILES.items():
        folder = root / "datasets" / name
        folder.mkdir(parents=True)
        slices = "slices: {t: {by: tags}}\n" * name.startswith("slices")
        (folder / "suite.yaml").write_text(f"{HEAD}cases: {{file: {name}}}\n{slices}")
        write(folder / ("suite.yaml" if name.endswith(".yaml") else name))
    subprocess.run([sys.executable, "-c", CAPPED, *FILES], cwd=root, check=True, timeout=300)
    return root


@pytest.mark.parametrize("name", FILES)
def test_past_a_limit_is_a_refusal(refusals, name):
    answer = json.loads((refusals / f"{name}.json").read_text() or "null")
    assert answer, "the process was killed"
    assert answer["exit"] == 2
    says(answer["error"], name, FILES[name][1])


def test_up_to_a_limit_is_read(repo):
    deep = json.loads("[" * 100 + "]" * 100)
    repo.draft(cases(q0={"input": deep}, q1={"input": ["[" * 500, "x" * 3 * 10**6]}))
    assert [case["input"] for case in loaded(repo).values()][:2] == [deep, ["[" * 500, "x" * 3 * 10**6]]


def test_the_manual_states_each_limit():
    sizes = (limits.FILE_BYTES, limits.WORKBOOK_BYTES, limits.ROW_BYTES, config.MAX_BYTES)
    counts = (limits.WORKBOOK_CELLS, limits.COLUMNS, limits.CELLS, limits.DEPTH, limits.SLICES, config.MAX_VALUES)
    page = (ROOT / "docs/reference/limits.md").read_text()
    says(page, *(f"| {limits.size(size)}" for size in sizes), *(f"| {count:,} " for count in counts))


marks = st.text('[]{}"\\ a', max_size=6)


@given(st.lists(st.tuples(st.integers(97, 102), marks, marks), max_size=5))
def test_brackets_quotes_and_backslashes_in_text_do_not_count_as_depth(shapes):
    values = []
    for depth, key, value in shapes:
        for level in range(depth):
            value = {key: value} if level % 2 else [key, value]
        values.append(value)
    expected = next((place for place, (depth, *_) in enumerate(shapes) if depth > 100), None)
    assert limits.first_too_deep(cells.encode(values)) == expected
