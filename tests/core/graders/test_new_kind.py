"""A kind of grader that makes calls is one new file and one line, added here to a copy of the package."""

import json
import shutil

import pytest
from aiohttp import web

from tests.support.forking import commands_of_copy
from tests.support.repo import ROOT, row

OUTPUTS = {"a": "a fine day", "b": "a darn day", "c": "a good day", "d": "heck, a day"}
PRICE = 0.25


@pytest.fixture
def command(repo, tmp_path_factory):
    """Runs a command of the copy, and returns its result."""
    folder = tmp_path_factory.mktemp("package")
    core = shutil.copytree(ROOT / "eval_pipeline", folder / "eval_pipeline") / "core"
    shutil.copy(ROOT / "tests/support/policy_grader.py", core / "graders/kinds/policy.py")
    kinds = core / "contracts/grader_kinds.py"
    kinds.write_text(kinds.read_text().replace("KINDS = (\n", 'KINDS = (\n    "policy:Policy",\n'))
    with commands_of_copy(repo, folder) as run:
        yield run


def moderate(call):
    allowed = not set(call.body["policy"].split()) & set(call.body["output"].replace(",", "").split())
    return web.json_response({"model": "moderator-1", "allowed": allowed, "why": "by the word list"})


def test_a_new_kind_is_frozen_hashed_planned_capped_and_cached(repo, endpoint, command):
    def draft(policy, text, **settings):
        repo.write(policy, text)
        grader = {"kind": "policy", "url": endpoint.url, "policy": policy, "price": {"call": PRICE}, **settings}
        repo.draft([{"id": case, "input": f"question {case}"} for case in OUTPUTS], graders={"polite": grader})

    def freeze(*options):
        version = command("freeze", "qa", "--reason", "a test", "--by", "author", *options)["version"]
        return f"qa@{version}", json.loads((repo.folder / f"v{version}/manifest.json").read_text())["fingerprint"]

    def run(version, *options, status=0):
        return command("run", version, "--system", "s", *options, status=status)

    endpoint.reply = moderate
    repo.record(s=OUTPUTS)
    draft("banned.txt", "darn")
    first, fingerprint = freeze()
    assert "Policy" in command("schema", "suite")["schemas"]["suite"]["definitions"]

    # Where the policy is kept and how fast the calls go cannot change a score; what the policy says can.
    draft("moved.txt", "darn", concurrency=2)
    assert freeze("--class", "metadata")[1] == fingerprint
    draft("moved.txt", "darn heck")
    stricter, changed = freeze("--class", "redesign")
    assert changed != fingerprint

    plan = run(first, "--dry-run")
    assert (plan["calls"]["judge"], plan["estimated_cost"], endpoint.calls) == (4, 4 * PRICE, [])

    capped = run(first, "--max-calls", 1, status=4)
    assert (capped["calls"]["judge"], row(capped)["grader_error"], len(endpoint.calls)) == (1, 3, 1)
    capped = run(first, "--max-cost", 2 * PRICE, status=4)
    assert (capped["usage"]["cost"], row(capped)["grader_error"], len(endpoint.calls)) == (2 * PRICE, 1, 3)

    # The snapshot grades by its own copy of the policy, and pays only for the verdict that it lacks.
    finished = run(first)
    assert (finished["calls"]["judge"], finished["saved"]["judge"], row(finished)["estimate"]) == (1, 3, 0.75)
    assert finished["judge_models"] == {"polite": ["moderator-1"]}
    assert sorted(call.body["input"] for call in endpoint.calls) == [f"question {case}" for case in OUTPUTS]

    repo.record(s=OUTPUTS | {"b": "a nice day"})
    edited = run(first)
    assert (edited["calls"]["judge"], edited["saved"]["judge"], row(edited)["estimate"]) == (1, 3, 1)

    regraded = run(stricter)
    assert (regraded["calls"]["judge"], row(regraded)["estimate"], len(endpoint.calls)) == (4, 0.75, 9)
