"""What the processes of the fault tests do. The product has no hook for this: its writes are watched from outside."""

import errno
import json
import os
import re
import shutil
import signal
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from eval_pipeline import Project, verify
from eval_pipeline.core.store.folder import Folder
from eval_pipeline.core.store.pool import read_pool
from eval_pipeline.core.store.records import Bridge, Night, Run
from eval_pipeline.features.erasure.clean import clean
from tests.support.markers import SEALED, holders
from tests.support.repo import Repo

_NEED_ROOM = ("open", "mkdir", "sync", "append")


def enter(root, store):
    if store:
        os.environ["EVAL_PIPELINE_STORE"] = store
    return Repo(root)


def watch_writes(root, before):
    """Call `before(kind)` ahead of each change below `root`, and of each request that changes a bucket."""

    def audit(event, arguments):
        if event in ("open", "os.mkdir", "os.rename", "os.remove") and str(arguments[0]).startswith(str(root)):
            there = os.path.lexists(arguments[0])
            if not there and arguments[2] & os.O_CREAT if event == "open" else there != (event == "os.mkdir"):
                before(event.removeprefix("os."))

    def preceded(kind, function):
        return lambda *arguments: (before(kind), function(*arguments))[1]

    @contextmanager
    def appending(*arguments, real=Folder.appending):
        with real(*arguments) as append:
            yield preceded("append", append)

    os.fsync, Folder.appending = preceded("sync", os.fsync), appending
    if "://" in os.environ.get("EVAL_PIPELINE_STORE", ""):
        from eval_pipeline.core.store.s3 import Client

        for name in ("put", "put_if_unchanged", "delete"):
            setattr(Client, name, preceded(name, getattr(Client, name)))
    sys.addaudithook(audit)


def command(root, store, arguments, fault=None, at=None):
    """Run a command, with the fault at its write of this number. Returns its outcome and its writes."""
    repo, writes = enter(root, store), []

    def before(kind):
        writes.append(kind)
        if fault == "kill" and len(writes) > at:
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "full" and len(writes) > at and kind in _NEED_ROOM:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    watch_writes(root, before)
    return repo.cli(*arguments, "--json"), writes


def known_by_pid(repo, file, arguments):
    """Run a command that the test will kill."""
    file.write_text(str(os.getpid()))
    return repo.cli(*arguments)


def worth_a_fault(writes, fault):
    """The writes at which a fault leaves something new. A kill leaves the same files before a sync as after it, and a
    folder is made just before its first file. A full disk fails a staged file's opening as it does its sync."""
    skipped = {"kill": ("sync", "mkdir"), "full": ("rename", "remove", "mkdir")}[fault]
    pairs = enumerate(zip(writes, [*writes[1:], None], strict=True))
    return [at for at, pair in pairs if pair[0] not in skipped and (fault, *pair) != ("full", "open", "sync")]


def state(root, store):
    """All that a command achieves, without ids and times."""
    suite = Project.find(enter(root, store).root).suite("qa")
    for draw in {run.draw for run in suite.store.all(Run, "qa")}:
        parts = suite.store.files.names(f"outputs/qa/{draw}", ".parquet")
        slots = Counter(case for part in parts for case in suite.store.files.read_table(part)["case_id"].to_pylist())
        assert set(slots.values()) == {1}, "an output is stored twice"
    baseline, nights = suite.baseline, suite.store.all(Night, "qa")
    decided = Counter(path.name.rsplit("-", 1)[0] for path in root.glob("datasets/qa/decisions/*.json"))
    return {
        "versions": [(manifest.version, manifest.fingerprint) for manifest in suite.versions],
        "active": suite.versions and suite.active.version,
        "baseline": baseline and (baseline.version, baseline.measured.run.rows[0].estimate),
        "decisions": {name: count for name, count in decided.items() if not name.startswith("scores")},
        "scores": {(run.version, row.estimate, row.n) for run in suite.store.all(Run, "qa") for row in run.rows},
        "bridges": {(b.new_version, b.result["rows"][0]["shift"]) for b in suite.store.all(Bridge, "qa")},
        "nights": {(night.result.unfinished, suite.store.files.exists(night.result.bundle)) for night in nights},
        "ignored": all((folder / ".gitignore").exists() for folder in root.glob(".eval-pipeline")),
    }


def finish(root, store, arguments, before):
    """After a fault: verify, give the same command again, clean up, and verify once more. Returns the state."""
    repo = enter(root, store)
    assert not verify(project=root).problems
    done = state(root, store)
    outcome = repo.cli(*arguments, "--json")
    if outcome.status:  # only where the fault came after the command's last deed
        assert outcome.status == 2 and done != before, outcome.err
    if not store:
        age(root)
        clean(project=root)
        left = [*root.rglob(".*.tmp"), *root.glob(".eval-pipeline/locks/*")]
        assert not [path for path in left if "cases" not in path.parts]
    assert not verify(project=root).problems
    return state(root, store)


def holdings(root):
    """What a person has in every suite, and whether a holdout's or an erased case's text is left in the open."""
    project, repo, found = Project.find(root), Repo(root), {}
    for path in (*root.glob("datasets/**/*"), *root.glob(f"{SEALED}/drafts/**/*"), *root.glob("*.csv")):
        name = path.relative_to(root).as_posix()
        if path.is_file() and not re.search(r"/(v\d[\d.]+/|decisions/|__pycache__/|\.)", name):
            found[name] = re.sub(r"sheet-\w+", "sheet", path.read_text())
    for suite in map(project.suite, project.suite_names()):
        decided = Counter(path.name.rsplit("-", 1)[0] for path in suite.folder.glob("decisions/[!.]*.json"))
        found[suite.name] = {
            "versions": [(m.version, m.fingerprint, m.reason, m.proposal) for m in suite.versions],
            "decisions": {name: count for name, count in decided.items() if not name.startswith("scores")},
            "scores": {(r.version, r.system, r.rows[0].estimate) for r in suite.store.all(Run, suite.name)},
            "pool": [(each.id, each.state) for each in read_pool(suite.store, suite.name).candidates],
        }
    sheets = [re.search(r"sheet-[0-9a-f]+", path.read_text())[0] for path in root.glob("sheet.csv")]
    found["sheets are on record"] = all(list(root.glob(f".eval-pipeline/*/*/{name}.json")) for name in sheets)
    if list(root.glob(".eval-pipeline/annotations/*/*.parquet")):
        found["labels"] = repo.sql("SELECT count(*) FROM annotations")
    return found | {"marked text is in the open": bool(holders(root, without=[SEALED, ".git"]))}


def recover(root, arguments, sound):
    """After a fault: verify if that passed before, and give the same command again. Returns its outcome, and the
    holdings."""
    assert not sound or not (problems := verify(project=root).problems), problems
    if arguments[0] == "erase" and list(root.glob("datasets/qa/decisions/erasure-*")):
        assert not holders(root), "it verifies, and the text is still there"
    outcome = Repo(root).cli(*arguments, "--json")
    assert not (problems := verify(project=root).problems), (outcome.err, problems)
    return outcome, holdings(root)


def age(root, days=2):
    then = time.time() - days * 86400
    for path in Path(root).rglob("*"):
        os.utime(path, (then, then))


def commands(root, store, several):
    repo = enter(root, store)
    outcomes = [repo.cli(*arguments, "--json") for arguments in several]
    return [(outcome.status, json.loads(outcome.out)) for outcome in outcomes]


def copy(repo, name):
    return Path(shutil.copytree(repo.root, repo.root.with_name(name)))
