"""Kills and full disks in the commands that edit a person's files: the same command finishes, and nothing is lost.

Each story sets a repository up and yields the commands to break. Some of each one's writes are tried, or all of them
with EVAL_PIPELINE_TEST_EVERY_KILL.
"""

import os
import signal

import pytest

from eval_pipeline.core.project.draft_edits import editing
from tests.support import faults
from tests.support.gating import activate, bless
from tests.support.histories import commit, git, start_git
from tests.support.holdouts import secret_cases
from tests.support.logs import INSPECT
from tests.support.markers import MARK, holders
from tests.support.measuring import answers, cases
from tests.support.reviews import REVIEW, fill

pytest_plugins = ["tests.support.forking", "tests.support.servers"]
EVERY = bool(os.environ.get("EVAL_PIPELINE_TEST_EVERY_KILL"))
MOST = 3  # writes of one command
WHY = ("--reason", "a test", "--by", "lead")
SUITE = {"decision": "Good enough?", "cases": {"file": "cases.jsonl"}, "graders": {"correct": {"kind": "exact"}}}
LEAVING = {1, 4, 7, 9, 10}  # the cases that seed 0 gives to the holdout
FREEZE = ("freeze", "qa", *WHY)


def holdout(repo):
    repo.write("../dev/cases.jsonl", cases(2, start=50))
    repo.write("../dev/suite.yaml", SUITE | {"role": "development"})
    repo.draft([*cases(2, family="f0"), *secret_cases(8)[2:]], role="holdout")
    repo.record(s=answers(8))
    yield FREEZE
    yield "run", "qa", "--system", "s"
    yield "reveal", "qa", "c0000", *WHY
    yield "retire", "qa", "--to", "dev"


def erasing(repo):
    rows = [*cases(3), *secret_cases(4)[3:]]
    repo.write("labels.csv", [{"id": row["id"], "output": row["input"], "label": 0} for row in rows])
    repo.record(s={row["id"]: row["input"] for row in rows})
    repo.draft(rows, calibration={"correct": {"file": "labels.csv"}}, nightly={"systems": ["s"]})
    repo.freeze()
    repo.draft(calibration={"correct": {"file": "labels.csv"}}, nightly={"systems": ["s"]}, keep_cases="store")
    yield "patch", "qa", "c0001", "--reference", "no", "--reason", "mislabelled"
    yield *FREEZE, "--class", "correction"
    repo.json("nightly", "qa")
    yield "erase", "qa", "c0003", *WHY, "--yes"


def calibrating(repo):
    labels = [{"id": f"c{n:04}", "output": o, "label": int(o == "yes")} for n in range(120) for o in ("yes", "no")]
    repo.write("labels.csv", labels)
    calibration = {"correct": {"file": "labels.csv"}}
    repo.record(old=answers(120, wrong=[0]))
    for number, how in enumerate(("==", "in")):
        repo.write("graders.py", f"def right(case, output):\n    return output {how} case.reference\n")
        graders = {"correct": {"kind": "python", "call": "graders.py:right"}}
        repo.draft(cases(120), graders=graders, calibration=calibration)
        repo.freeze("correction" if number else None, approve=True)
    bless(repo, repo.run(system="old")["run"])
    yield "calibrate", "qa", "--by", "lead"
    yield "activate", "qa@1.1.0", "--by", "lead", "--yes"


def reviewing(repo):
    repo.write("rubric.md", "An answer is fine if it is polite.")
    repo.draft(cases(4), graders=REVIEW)
    repo.record(s=answers(4))
    repo.freeze()
    repo.run(status=4)
    yield "review", "export", "qa/s", "--sample", "4", "--out", "sheet.csv"
    fill(repo, "sheet.csv", "back", lambda n: "fine" if n else "poor")
    yield "review", "import", "back.csv", "--by", "annotator"


def growing(repo):
    repo.draft([*cases(2), {"id": "mail", "input": "Write to jo@example.com", "reference": "yes"}])
    repo.freeze()
    repo.write("../../new.jsonl", [{"input": f"A new topic, number {n}", "reference": "no"} for n in range(3)])
    yield "scan", "qa", "--redact"
    yield "pool", "add", "qa", "--from", "new.jsonl"
    first, second, third = (row["id"] for row in repo.json("pool", "list", "qa")["rows"])
    yield "pool", "accept", "qa", first, second, *WHY
    yield "pool", "promote", "qa", "--batch", "first"
    yield "pool", "purge", "qa", third


def splitting(repo):
    def add(start):
        rows = cases(6, start, input=lambda n: f"{MARK if n in LEAVING else 'question'} {n}")
        for name, lines in (("cases", rows), ("s", [{"id": row["id"], "output": row["input"]} for row in rows])):
            path = repo.folder / f"{name}.jsonl"
            earlier = path.read_text() if path.exists() else ""
            path.write_text(earlier + repo.write(path.name, lines).read_text())
        repo.run(suite="qa@draft")

    repo.draft()
    repo.write("systems.yaml", {"s": {"kind": "recorded", "file": "s.jsonl"}})
    for start in (0, 6):
        add(start)
        yield "split", "qa", "--share", "0.5"
        assert not faults.holders(repo.root, without=[faults.SEALED])


def leaking(repo):
    repo.write("train.jsonl", [{"input": f"QUESTION {n}!"} for n in range(2)])
    repo.draft(cases(3), leakage={"sources": {"train": {"file": "train.jsonl"}}})
    repo.freeze()
    yield "leakage", "qa", "--accept", "c0000", "--dismiss", "c0001", *WHY


def importing(repo):
    for log in ("corrected.eval", "epochs.eval"):  # the second has other cases, and other settings
        yield "import", INSPECT / log, "--suite", "qa", "--by", "author"


def updating(repo):
    (repo.root / "mine.csv").write_text("question,answer\nCapital of Austrlia?,Canberra\n")
    yield "init", "qa", "--from", "mine.csv"
    (repo.root / "mine.csv").write_text("question,answer\nCapital of Australia?,Canberra\n")
    yield "init", "qa", "--from", "mine.csv", "--update", "--accept", "all"


def renumbering(repo):
    def correct(case):
        repo.json("patch", "qa", case, "--reference", "no", "--reason", "mislabelled")
        return repo.freeze("correction", approve=True)

    start_git(repo).draft(cases(12))
    repo.freeze()
    commit(repo)
    git(repo, "branch", "mine")
    correct("c0000")
    commit(repo)
    git(repo, "switch", "mine")
    activate(repo, correct("c0009"))
    commit(repo)
    git(repo, "merge", "main", status=1)
    yield "renumber", "qa", "--onto", "main"


STORIES = [holdout, erasing, calibrating, reviewing, growing, splitting, leaking, importing, updating, renumbering]


def some_of(places):
    """Evenly spread, with the last."""
    return places if EVERY else places[:: -((len(places) + MOST - 1) // MOST)]


@pytest.mark.parametrize(
    ("story", "fault"),
    [(story, "kill") for story in STORIES] + [(story, "full") for story in (STORIES if EVERY else [splitting])],
)
def test_the_same_command_finishes_the_job(repo, forked, story, fault):
    for step, arguments in enumerate(story(repo)):
        sound, before = repo.cli("verify").status == 0, faults.copy(repo, f"{step}")
        ((whole, writes),) = forked(faults.command, [(repo.root, None, arguments)])
        assert whole.status in (0, 1), whole.err
        expected, places = faults.holdings(repo.root), some_of(faults.worth_a_fault(writes, fault))
        roots = [faults.copy(faults.Repo(before), f"{step}-{at}") for at in places]
        ended = forked(faults.command, [(r, None, arguments, fault, at) for r, at in zip(roots, places, strict=True)])
        struck = [end == -signal.SIGKILL or (end[0].status == 4 and "No space left" in end[0].err) for end in ended]
        # How often a journal is written varies, so a trial may end before its fault.
        assert any(struck) and all(hit or end[0].status == whole.status for hit, end in zip(struck, ended, strict=True))
        recovered = [faults.recover(root, arguments, sound) for root in roots]
        for at, (again, found) in zip(places, recovered, strict=True):
            assert found == expected and again.status in (whole.status, 2), (arguments, writes[: at + 1], again.err)


@pytest.mark.parametrize("story", STORIES[:-2] if EVERY else [holdout, erasing, reviewing, growing])
def test_the_same_stories_on_s3(repo, s3, monkeypatch, story):
    monkeypatch.setenv("EVAL_PIPELINE_STORE", s3)
    for arguments in story(repo):
        repo.json(*arguments)
        assert repo.json("verify")["ok"], arguments
    # The copy of an ignored draft stays on this machine wherever the store is, and is erased with the rest.
    local = sorted(path.parent.name for path in repo.root.glob(".eval-pipeline/*/qa"))
    assert local == ["last-read", "replaced"] * (story is erasing)
    assert not holders(repo.root / ".eval-pipeline", MARK)


def test_a_file_that_cannot_be_put_back_keeps_those_that_were_written_before_it(tmp_path):
    """Or else the cases that a split has moved would be in neither file."""
    target, source = tmp_path / "target", tmp_path / "source"
    source.write_text("a b")
    with pytest.raises(IsADirectoryError), editing({target: b"b", source: b"a"}):
        source.unlink()
        source.mkdir()
        raise ValueError
    assert target.read_text() == "b"
