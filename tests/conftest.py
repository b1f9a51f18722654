import contextlib
import gc
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.endpoint import Endpoint, matching_judge
from tests.support.repo import make_repo
from tests.support.startup import quick_storage

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

MEMORY = Path("/dev/shm")
SLOW_FOLDERS = ("orchestration", "end_to_end", "docs", "store")


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and so would the processes that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The product syncs every file that it writes, which costs nothing in memory.
    if "TMPDIR" not in os.environ and _has_room_for_programs(MEMORY):
        scratch = tempfile.TemporaryDirectory(dir=MEMORY, ignore_cleanup_errors=True)  # for what killed servers leave
        config.add_cleanup(scratch.cleanup)
        os.environ["TMPDIR"] = tempfile.tempdir = scratch.name
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", str(MEMORY))  # a failed test's own folder is kept
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin in each new process
    gc.set_threshold(1_000_000)  # until the tests have been imported
    quick_storage.prepare_once()


def _has_room_for_programs(folder):
    """A container's /dev/shm is often small, and may forbid the scripts that some tests write and run."""
    return folder.is_dir() and shutil.disk_usage(folder).free > 4e9 and not os.statvfs(folder).f_flag & os.ST_NOEXEC


def pytest_collection_modifyitems(items):
    """The longest tests start first, so that no core stands idle at the end."""
    items.sort(key=lambda item: item.path.parent.name not in SLOW_FOLDERS)


def pytest_collection_finish():
    gc.freeze()  # what has been imported stays, so no collection need look at it again
    gc.set_threshold(200_000, 20, 100)


def pytest_sessionfinish():
    gc.freeze()  # spares pytest and the interpreter their last collections


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """CI installs all that the tests need, so there a skip is a failure. Only those that a variable enables may be."""
    report = yield
    optional = ("EVAL_PIPELINE_DATA", "EVAL_PIPELINE_TEST_ENDPOINT", "EVAL_PIPELINE_TEST_IMAGE")
    excused = any(name in str(report.longrepr) for name in optional)
    if report.skipped and os.environ.get("EVAL_PIPELINE_TEST_NO_SKIPS") and not excused:
        report.outcome, report.longrepr = "failed", f"{item.nodeid} may not be skipped here: {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True, scope="session")
def _clean_environment():
    for name in (
        "EVAL_PIPELINE_STORE",
        "EVAL_PIPELINE_SEALED",
        "EVAL_PIPELINE_DASK",
        "EVAL_PIPELINE_POSTGRES_URL",
        "OPENAI_BASE_URL",
        "ANTHROPIC_BASE_URL",
        "OPENAI_API_KEY",
        "ANTHROPIC_API_KEY",
        "AZURE_OPENAI_API_KEY",
        "EVAL_PIPELINE_WEBHOOK_URL",
    ):
        os.environ.pop(name, None)
    os.environ["EVAL_PIPELINE_DEBUG"] = "1"  # a bug fails the test with its traceback


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo")


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("EVAL_PIPELINE_DATA")
    if not folder:
        pytest.skip("EVAL_PIPELINE_DATA does not name the folder of public data sets")
    return Path(folder)


@pytest.fixture
def endpoint():
    with contextlib.closing(Endpoint()) as server:
        yield server


@pytest.fixture
def judge():
    with contextlib.closing(Endpoint()) as server:
        server.reply = matching_judge
        yield server
