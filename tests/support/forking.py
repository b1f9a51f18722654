"""Real processes by the hundred: each is forked from one that has imported everything and is idle.

PYTEST_DONT_REWRITE: test modules import this before others name it as a plugin.
"""

import gc
import importlib
import os
import pickle
import pkgutil
import subprocess
import sys
import tempfile
import traceback
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import pytest

from tests.support.measuring import cases
from tests.support.repo import ROOT, make_repo

AT_ONCE = 8


@pytest.fixture(scope="session")
def forked():
    """`forked(function, jobs)` calls the function with each job's arguments, eight at a time. It returns what each
    returned, or the negative number of the signal that ended it."""
    with _forking_from(ROOT) as call:
        yield call


@contextmanager
def commands_of_copy(repo, folder):
    """Like `repo.json`, with each command a process of the copy of the package that is in `folder`."""
    with _forking_from(folder) as call:
        yield lambda *arguments, status=0: call(partial(repo.json, status=status), [arguments])[0]


@contextmanager
def _forking_from(folder):
    command, pipes = [sys.executable, "-m", __name__], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(ROOT)}, **pipes) as server:

        def call(function, jobs):
            pickle.dump((function, jobs, dict(os.environ)), server.stdin)
            server.stdin.flush()
            results = pickle.load(server.stdout)
            for job, result in zip(jobs, results, strict=True):
                assert not isinstance(result, Exception), f"{job}: {result}"
            return results

        yield call


def _child(function, arguments, file):
    try:
        result = function(*arguments)
    except BaseException:  # noqa: BLE001 - raised again in the test
        result = Exception(traceback.format_exc())
    pickle.dump(result, file)
    file.flush()
    os._exit(0)


def _run(function, jobs):
    results, running = [None] * len(jobs), {}

    def reap():
        pid, status = os.wait()
        place, file = running.pop(pid)
        with file:
            file.seek(0)
            results[place] = os.waitstatus_to_exitcode(status) or pickle.load(file)

    for place, arguments in enumerate(jobs):
        if len(running) == AT_ONCE:
            reap()
        file = tempfile.TemporaryFile()  # noqa: SIM115 - closed when its process has ended
        running[os.fork() or _child(function, arguments, file)] = place, file
    while running:
        reap()
    return results


def _warm_up():
    """Do once what each child would otherwise repeat: late imports, and building the commands and settings' types."""
    for package in ("core", "features"):
        path = importlib.import_module(f"eval_pipeline.{package}").__path__
        for module in pkgutil.walk_packages(path, f"eval_pipeline.{package}."):
            with suppress(ModuleNotFoundError):  # an extra
                importlib.import_module(module.name)
    for name in ("pandas", "pyarrow.dataset", "jinja2.sandbox"):
        importlib.import_module(name)
    with tempfile.TemporaryDirectory() as folder:
        repo = make_repo(Path(folder))
        repo.start(cases(2), {"kind": "recorded", "file": "cases.jsonl", "output": "reference"})
        repo.run()
        repo.json("verify")
        repo.draft(graders={"judged": {"kind": "judge", "model": "j", "prompt": "{{ reference }} | {{ output }}"}})
        repo.freeze("redesign")


def _serve():
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    gc.set_threshold(400_000, 20, 100)  # as the command line does
    _warm_up()
    while sys.stdin.buffer.peek(1):
        function, jobs, environment = pickle.load(sys.stdin.buffer)
        os.environ.clear()
        os.environ.update(environment)
        gc.freeze()
        pickle.dump(_run(function, jobs), replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
