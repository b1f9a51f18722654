"""Dagster beside suites that it cannot finish by itself: they must load, settle, and not be tried again for nothing."""

import datetime
import shutil

import pytest
from aiohttp import web

from eval_pipeline.core.sandbox import time_limit as bounded
from tests.support.bad_input import LOOPS, SLOW, TRAP
from tests.support.endpoint import echo_cases, error
from tests.support.logs import INSPECT
from tests.support.orchestration import Daemon

NIGHTLY = {"systems": ["s"], "retries": 1, "retry_minutes": 0}
REVIEW = {"kind": "review", "rubric": "rubric.md", "choices": {"fine": 1, "poor": 0}}


@pytest.fixture
def daemon(repo):
    (repo.root / "datasets").mkdir()
    found = Daemon(repo)
    yield found
    found.instance.dispose()


def failed_night(daemon):
    """How often it was tried again, and why it failed."""
    today = datetime.datetime.now(datetime.UTC).date().isoformat()
    result = daemon.materialize("nightly", today, raise_on_error=False)
    (failure,) = result.get_step_failure_events()
    return result.retry_attempts_for_node("qa__nightly"), failure.step_failure_data.user_failure_data.description


@pytest.mark.parametrize("grader", [REVIEW, {"kind": "regex", "pattern": SLOW}], ids=["review", "slow pattern"])
def test_a_night_is_not_tried_again_for_grades_that_no_call_can_give(repo, daemon, endpoint, monkeypatch, grader):
    monkeypatch.setattr(bounded, "SECONDS", 0.05)
    repo.write("rubric.md", "Is it fine?")
    endpoint.reply = lambda call: TRAP + call.prompt
    repo.start(echo_cases(30), endpoint.system(), graders={"g": grader}, nightly=NIGHTLY)
    retries, why = failed_night(daemon)
    assert (retries, "unscored" in why, len(endpoint.calls)) == (0, True, 30)


@pytest.mark.parametrize("down", ["system", "judge"])
def test_beside_a_review_grader_an_outage_is_still_tried_again(repo, daemon, endpoint, judge, down):
    repo.write("rubric.md", "Is it fine?")
    (endpoint if down == "system" else judge).reply = lambda call: error(500)
    graders = {"g": REVIEW, "judged": judge.judge()}
    repo.start(echo_cases(3), endpoint.system(), graders=graders, nightly=NIGHTLY, runner={"retries": 0})
    assert failed_night(daemon)[0] == 1


def test_a_slow_template_fails_the_night_before_any_call(repo, daemon, endpoint, monkeypatch):
    monkeypatch.setattr(bounded, "SECONDS", 0.05)
    repo.start(echo_cases(30), endpoint.system(prompt="{{ input }}" + LOOPS), nightly=NIGHTLY)
    retries, why = failed_night(daemon)
    assert (retries, "the template took over" in why, endpoint.calls) == (0, True, [])


@pytest.mark.parametrize(
    ("settings", "lost", "remedy"),
    [
        ({"role": "holdout"}, ".eval-pipeline-sealed", "EVAL_PIPELINE_SEALED"),
        ({"keep_cases": "store"}, ".eval-pipeline/cases", "EVAL_PIPELINE_STORE"),
    ],
)
def test_cases_out_of_reach_raise_one_alert_and_start_nothing(
    repo, daemon, endpoint, judge, monkeypatch, settings, lost, remedy
):
    monkeypatch.setenv("EVAL_PIPELINE_WEBHOOK_URL", judge.url)
    judge.reply = lambda call: web.Response(text="ok")
    repo.start(echo_cases(10), endpoint.system(), nightly=NIGHTLY, **settings)
    repo.run()
    repo.write(next(repo.root.glob(".eval-pipeline-sealed/**/cases.jsonl"), "cases.jsonl"), echo_cases(12))
    repo.freeze("extension", approve=True)
    shutil.rmtree(repo.root / lost)
    first, shown = daemon.tick(), daemon.shown()
    assert (daemon.tick().cursor, daemon.shown(), first.run_requests) == (first.cursor, shown, [])
    (alert,) = judge.calls
    assert remedy in alert.body["text"]
    retries, why = failed_night(daemon)
    assert (retries, remedy in why, len(endpoint.calls)) == (0, True, 10)


def test_an_imported_suite_shows_its_runs_once(repo, daemon):
    repo.json("import", INSPECT / "small.eval", INSPECT / "large.eval", "--suite", "qa", "--by", "author")
    assert [daemon.tick().skip_message for _ in range(2)] == ["Nothing new."] * 2
    assert daemon.shown() == [("snapshot_v1_0_0", None), ("grader_run_v1_0_0", "small"), ("grader_run_v1_0_0", "large")]
