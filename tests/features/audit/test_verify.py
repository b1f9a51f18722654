"""`verify` finds every kind of damage, and none where there is none."""

import hashlib
import json
import re
import shutil
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.endpoint import matching_judge
from tests.support.histories import (
    activate,
    bless,
    clone,
    commit,
    copy,
    correct,
    problems,
    release,
    released,
    start_git,
)
from tests.support.measuring import answers, bridge, cases, program, run
from tests.support.repo import make_repo

GRADER = "def same(case, output):\n    return output == case.reference\n"
GRADERS = {"correct": {"kind": "exact"}, "own": {"kind": "python", "call": "graders.py:same"}}


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    repo = start_git(make_repo(tmp_path_factory.mktemp("past")))
    repo.write("graders.py", GRADER)
    repo.write("rubric.md", "1 is right.\n")
    released(repo, graders=GRADERS, rubric="rubric.md")
    program(repo, "return 'yes'")
    run(repo, "qa", "app")
    commit(repo)
    return repo


@pytest.fixture
def suite(past, tmp_path):
    return copy(past, tmp_path / "repo")


@contextmanager
def restored(path):
    content = path.read_bytes()
    yield content
    path.write_bytes(content)


def change_a_value(path):
    if path.suffix == ".parquet":
        table = pq.read_table(path)
        first, *rest = table.to_pylist()
        column = next(name for name in ("score", "output", "reference") if name in first)
        first[column] = 0.5 if column == "score" else '"other"'
        pq.write_table(pa.Table.from_pylist([first, *rest], table.schema), path)
    elif path.name == "format.json":
        path.write_text('{"format": 0}')
    else:  # the last digit or else letter, short of a record's own checksum
        text, mark, seal = path.read_text().partition(',"checksum"')
        place = [*re.finditer("[a-z]", text), *re.finditer(r"\d", text)][-1].start()
        other = str((int(text[place]) + 1) % 10) if text[place].isdigit() else text[place].upper()
        path.write_text(text[:place] + other + text[place + 1 :] + mark + seal)


def records(repo):
    found = [*repo.folder.glob("v*/**/*"), *repo.folder.glob("decisions/*"), *repo.root.glob(".eval-pipeline/**/*.*")]
    found += repo.root.glob(".git/eval-pipeline/store/**/*.*")
    found = [path for path in found if "last-read" not in path.parts]  # copies, which nothing rests on
    return sorted(path for path in found if path.is_file() and path.name != ".gitignore")


def test_one_changed_value_in_any_file_is_named(suite):
    paths = records(suite)
    kinds = {part.partition("-")[0] for path in paths for part in path.relative_to(suite.root).parts}
    assert kinds >= {"approval", "activation", "baseline", "exception", "release", "scores", "graders.py", "rubric.md"}
    assert kinds >= {"draws", "outputs", "verdicts", "grades", "runs", "bridges", "cases"}
    for path in paths:
        with restored(path) as content:
            change_a_value(path)
            assert path.read_bytes() != content, path
            assert str(path.relative_to(suite.root)) in problems(suite, "verify")
    assert suite.json("verify")["checked"]["decisions"] == 9


def test_a_deleted_file_is_named_if_anything_rests_on_it(suite):
    cited = "".join(path.read_text() for path in suite.folder.glob("decisions/*"))
    needed = [
        path
        for path in records(suite)
        if not {"cases", "verdicts", "format.json"} & set(path.parts)  # caches
        if not path.name.startswith("release-") and (not path.name.startswith("run-") or path.stem in cited)
    ]
    assert len(needed) > 30
    for path in needed:
        with restored(path):
            path.unlink()
            assert path.name.removesuffix(".json")[-12:] in problems(suite, "verify")


def test_each_of_several_damaged_files_is_named(suite):
    paths = [next(suite.root.glob(f"**/{name}")) for name in ("v1.1.0/manifest.json", "approval-*", "draw-*.json")]
    for path in paths:
        change_a_value(path)
    found = suite.cli("verify")
    assert (found.status, [path.name in found.out for path in paths]) == (1, [True] * 3)


def test_a_file_slipped_into_a_snapshot_is_named(suite):
    suite.write("v1.0.0/extra.py", "")
    assert "v1.0.0/extra.py was added" in problems(suite, "verify")


def compact(value, **options):
    return json.dumps(value, separators=(",", ":"), **options)


def put(record, where, value):
    *steps, last = (int(step) if step.isdigit() else step for step in where.split("."))
    for step in steps:
        record = record[step]
    assert record[last] != value
    record[last] = value


@pytest.mark.parametrize(
    ("kind", "where", "value"),
    [
        ("run", "rows.0.estimate", 0.123),
        ("run", "rows.2.upper", 0.123),
        ("run", "rows.1.n", 3),
        ("run", "rows", []),
        ("run", "unscored", 1),
        ("bridge", "result.rows.0.shift", 0.123),
        ("bridge", "result.rows.0.effects.reference", 0.123),
        ("bridge", "result.rows.0.effect_intervals", {}),
        ("bridge", "result.rows", []),
    ],
)
def test_a_result_with_a_fresh_checksum_is_caught_by_its_grades(suite, kind, where, value):
    path = max(suite.root.glob(f".eval-pipeline/{kind}s/qa/*"), key=lambda p: json.loads(p.read_text())["created_at"])
    record = json.loads(path.read_text())
    del record["checksum"]
    put(record, where, value)
    body = compact(record)[:-1]
    path.write_text(f'{body},"checksum":"{hashlib.sha256(body.encode()).hexdigest()}"}}\n')
    assert f"{path.stem} records" in problems(suite, "verify")


@pytest.mark.parametrize(
    ("name", "where", "value", "words"),
    [
        ("second", "rows.0.delta", 0.123, "its grades give"),
        ("second", "rows", [], "its grades give"),
        ("second", "categories.0.passed", 3, "its grades give"),
        ("second", "candidate.run.rows.0.lower", 0.123, "its grades give"),
        ("second", "baseline.measured.run.rows.0.estimate", 0.123, "misquotes"),
        ("refused", "verdict", "pass", "its grades give"),
        ("refused", "decision", "released", "do not allow"),
        ("waived", "exceptions.0.owner", "nobody", "misquotes"),
    ],
)
def test_a_release_with_a_fresh_id_is_caught_even_without_the_store(suite, name, where, value, words):
    shutil.rmtree(suite.root / ".eval-pipeline")
    record = suite.json("show", name)["record"]
    next(suite.folder.glob(f"decisions/*{record.pop('id')[:12]}.json")).unlink()
    put(record, where, value)
    forged = hashlib.sha256(compact(record, sort_keys=True).encode()).hexdigest()
    path = suite.write(f"decisions/release-1.1.0-{forged[:12]}.json", record | {"id": forged})
    assert re.search(f"{path.name}.*{words}", problems(suite, "verify"))


@pytest.mark.parametrize("crlf", [False, True])
def test_a_fresh_clone_verifies_and_is_left_as_it_was(past, tmp_path, crlf):
    fresh = clone(past, tmp_path / "clone", "--config", f"core.autocrlf={crlf}")
    before = fresh.files()
    assert (b"\r\n" in before[fresh.folder / "v1.0.0/manifest.json"]) == crlf
    found = fresh.json("verify")
    assert found["checked"] == {"snapshots": 2, "decisions": 9}
    assert "This store lacks" in found["notes"][0]
    assert fresh.files() == before


def test_decisions_made_on_another_machine_are_no_damage(repo, tmp_path):
    commit(released(start_git(repo)))
    other = clone(repo, tmp_path / "other")
    activate(other, correct(other, "c0001"))
    shutil.copytree(other.folder, repo.folder, dirs_exist_ok=True)
    assert other.json("verify")["ok"] and repo.json("verify")["ok"]


def honest(repo, tmp_path):
    """Whether it verifies as it is, as a bundle, and with no store."""
    repo.json("export", "qa", "--out", tmp_path / "qa.zip")
    found = [repo.json("verify"), repo.json("verify", tmp_path / "qa.zip")]
    shutil.rmtree(repo.root / ".eval-pipeline")
    return all(result["ok"] for result in (*found, repo.json("verify")))


@pytest.mark.parametrize(
    "settings",
    [
        {"aggregation": {"interval": "bootstrap", "resamples": 1000}},
        {"weights": {"by": "topic", "shares": {"a": 0.7, "b": 0.3}}},
    ],
    ids=["bootstrap", "weights"],
)
def test_other_ways_to_aggregate_verify(repo, tmp_path, settings):
    assert honest(released(repo, **settings), tmp_path)


def test_repeats_parts_drafts_gaps_and_new_thresholds_verify(repo, tmp_path):
    settings = {"runner": {"repeats": 2, "retries": 0}, "slices": {"topic": {"by": "topic"}}}
    rows = cases(30, topic=lambda n: "ab"[n % 2], family=lambda n: f"f{n // 2}")
    repo.draft(rows, **settings)
    program(repo, "return 'no' if n < 20 else 'yes'")
    run(repo, "qa@draft", "app")
    repo.freeze()
    bless(repo, run(repo, "qa", "app")["run"])
    program(repo, "return 'yes' if 1 / n else 'no'")
    for part in (("--limit", 5), ("--slice", "topic=a")):
        run(repo, "qa", "app", *part)
    candidate = run(repo, "qa", "app")["run"]
    release(repo, candidate, "before")
    repo.draft(**settings, gate={"minimum": 0.99})
    activate(repo, repo.freeze("metadata", approve=True))
    release(repo, candidate, "after", "--reject", "--reason", "under the minimum")
    repo.draft(rows[1:] + cases(2, 30, topic="c"), **settings)
    bridge(repo, "qa@1.0.1", "qa@draft", "app")
    repo.record(short=answers(28))
    run(repo, "qa", "short", status=4)
    assert honest(repo, tmp_path)


def test_judges_that_change_and_drift_verify_without_a_call(repo, judge, tmp_path):
    repo.draft(cases(20), graders={"good": judge.judge()})
    repo.record(old=answers(20, range(10)), new=answers(20, [0]))
    repo.freeze()
    bless(repo, run(repo, "qa", "old")["run"])
    repo.draft(graders={"good": judge.judge(model="another")})
    activate(repo, correct(repo, "c0000"))
    release(repo, run(repo, "qa", "new")["run"], "steady")
    judge.reply = lambda call: matching_judge(call, model="served-2")
    repo.record(old=answers(20, range(10)), new=dict.fromkeys(answers(20), "maybe"))
    drifted = run(repo, "qa", "new")["run"]
    assert release(repo, drifted, "drifted", "--reject", "--reason", "r")["verdict"] == "not_comparable"
    repo.json("restate", "qa@1.1.0")
    assert release(repo, drifted, "restated", "--reject", "--reason", "r")["rows"][0]["label"] == "restated"
    calls = len(judge.calls)
    assert honest(repo, tmp_path)
    assert len(judge.calls) == calls


def test_a_break_and_a_rejection_under_mixed_contracts_verify(repo, tmp_path):
    released(repo)
    release(repo, "qa@1.0.0/new", "mixed", "--reject", "--reason", "it is stale")
    repo.draft(graders={"near": {"kind": "contains"}})
    repo.json("activate", repo.freeze("redesign", approve=True), "--break", "a new construct", "--by", "owner")
    release(repo, run(repo, "qa", "new")["run"], "unanchored", "--reject", "--reason", "there is no baseline")
    assert honest(repo, tmp_path)


def test_an_empty_folder_does_not_verify(repo):
    assert "no suite" in repo.refused("verify")
