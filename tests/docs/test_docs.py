"""The README and docs/, run and read as they are written."""

import csv
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from pytest import approx

from eval_pipeline.core.common.settings import convert, read_yaml
from eval_pipeline.core.contracts.grader_kinds import AnyGrader
from eval_pipeline.core.contracts.spec import SuiteSpec
from eval_pipeline.core.store.views import VIEWS
from eval_pipeline.core.systems.catalog import read_entries
from eval_pipeline.core.systems.kinds.registry import AnySystem
from tests.support.pages import FENCE, blocks, section, text_of
from tests.support.repo import ROOT, Repo, row

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.fixture(scope="module")
def quick_start(tmp_path_factory):
    """The folder after the quick start, and what each of its commands printed."""
    folder, text = tmp_path_factory.mktemp("quick-start"), section("README.md", "Quick start")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed = []
    for block in FENCE.finditer(text):
        kind, body = block.groups()
        if kind == "csv":  # named at the end of the sentence before it
            (folder / re.findall(r"`(\w+\.csv)`", text[: block.start()])[-1]).write_text(body)
        elif kind == "sh":
            for line in body.splitlines():
                done = subprocess.run(line, shell=True, cwd=folder, env=environment, capture_output=True, text=True)
                status = re.search(r"# exits (\d)", line)
                assert done.returncode == (int(status[1]) if status else 0), f"{line}\n{done.stderr}"
                printed.append(done.stdout)
        else:
            assert body in printed[-1]
    return Repo(folder), printed


def test_the_quick_start_gives_the_figures_that_its_files_imply(quick_start):
    repo, printed = quick_start
    questions, answers = (
        list(csv.DictReader((repo.root / name).read_text().splitlines())) for name in ("questions.csv", "answers.csv")
    )
    wrong = {case["id"]: case["answer"] for case in questions}
    fixed = wrong | {"au": "Canberra"}
    exact, contains = str.__eq__, str.__contains__

    def score(system, references, grader):
        return sum(grader(answer[system], references[answer["id"]]) for answer in answers) / len(answers)

    (a00, a01), (a10, a11) = ([score("old", r, g) for g in (exact, contains)] for r in (wrong, fixed))
    candidate = score("new", fixed, contains)
    effects = {
        "grader": (a01 - a00 + a11 - a10) / 2,
        "reference": (a10 - a00 + a11 - a01) / 2,
        "system": candidate - a11,
    }
    found = row(repo.json("compare", "capitals@1.0.0/old", "capitals@2.0.0/new"))
    assert found["label"] == "restated"
    assert (found["baseline"], found["restated_baseline"], found["candidate"]) == approx((a00, a11, candidate))
    assert {name: value for name, value in found["effects"].items() if value} == approx(effects)
    for name, effect in effects.items():
        assert re.search(rf"{name}.* changed +{re.escape(f'{100 * effect:+.1f}')} ", printed[-1])
    stated = re.findall(r"It gets\s([\d.]+\d)", section("README.md", "Quick start"))
    assert list(map(float, stated)) == approx([100 * a00, 100 * candidate])


def test_the_python_and_sql_examples_run_after_the_quick_start(quick_start):
    repo, _ = quick_start
    for query in blocks(text_of("docs/reference/store.md"), "sql"):
        assert repo.sql(query)
    for page in ("docs/reference/commands.md", "docs/reference/dagster.md"):
        for example in blocks(text_of(page), "python"):
            subprocess.run([sys.executable, "-c", example], cwd=repo.root, check=True)


@pytest.mark.parametrize("view", VIEWS)
def test_each_view_is_listed_with_its_columns(quick_start, view):
    (listed,) = re.findall(
        rf"^\| `{view}` \|[^|]+\|([^|]+)\|$", section("docs/reference/store.md", "Views"), re.MULTILINE
    )
    assert re.findall(r"`(\w+)`", listed) == quick_start[0].json("sql", f"FROM {view}")["columns"]


def test_yaml_examples_are_valid_settings(tmp_path):
    checked = set()
    for page in PAGES:
        for number, example in enumerate(blocks(text_of(page), "yaml"), 1):
            path = tmp_path / f"{page.stem}-example-{number}.yaml"
            path.write_text(example, encoding="utf-8")
            document = read_yaml(path)
            if "decision" in document:
                entries = convert(document, SuiteSpec, path).graders
            elif "graders" in document:
                entries = convert(document["graders"], dict[str, AnyGrader], path)
            elif all(isinstance(entry, dict) and "kind" in entry for entry in document.values()):
                entries = read_entries(path)
            else:
                continue
            checked |= set(map(type, entries.values()))
    assert checked >= set(AnySystem.__args__) and checked & set(AnyGrader.__args__)


@pytest.mark.parametrize(
    ("page", "kinds"), [("docs/reference/graders.md", AnyGrader), ("docs/reference/systems.md", AnySystem)]
)
def test_every_kind_and_option_is_documented(page, kinds):
    words = set(re.findall(r"\w+", text_of(page) + section("docs/reference/systems.md", "Endpoint keys")))
    for kind in kinds.__args__:
        # `sees` is worked out from a judge's prompt.
        assert {kind.__struct_config__.tag, *kind.__struct_fields__} - {"sees"} <= words


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCE.sub("", text_of(page))):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", FENCE.sub("", text_of(target)), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_manual_stays_short():
    assert sum(len(text_of(page).split()) for page in PAGES) <= 33_000
