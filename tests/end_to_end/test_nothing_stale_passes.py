"""Whatever is edited, redeployed, switched, killed or down, the gate passes only a system that deserves it now.

The truth is worked out from the working tree and the services, in `changing.py`. It never looks at the store.
Steps are drawn with a plain seed: a run takes up to a second, and Hypothesis would spend most of them on trivial cases.
"""

import contextlib
import json
import random
import signal
from collections import Counter

import pytest

from tests.support.changing import OUTAGES, PARTS, World, run_until_killed
from tests.support.endpoint import Endpoint
from tests.support.forking import forked  # noqa: F401
from tests.support.gating import activate, git

GOOD, WRONG, VAGUE = {}, {"de": "no"}, {"de": "maybe"}
RUN, UP = ("run", ()), ("outage", "system", "none")

# Each has a system, whether its grader is Python, and the steps that come before the random ones.
OPENINGS = {
    "German outage": ("service", False, [("deploy", WRONG), ("outage", "system", "German"), RUN, UP, RUN]),
    "redeployed": ("service", False, [("outage", "system", "one case"), RUN, UP, ("deploy", WRONG), RUN]),
    "another model": (
        "chat",
        False,
        [("kill", 20), RUN, ("outage", "system", "one case"), RUN, UP, ("deploy", WRONG), RUN],
    ),
    "branches": ("chat", False, [("edit", "prompt", WRONG), RUN, ("switch",), RUN, ("switch",)]),
    "undeclared": (
        "app",
        False,
        [
            ("kill", 1),
            RUN,
            ("edit", "prompt", WRONG),
            ("run", ("--reuse",)),
            ("edit", "prompt", GOOD),
            ("edit", "data", WRONG),
        ],
    ),
    "library": ("service", True, [("deploy", VAGUE), ("edit_grader", "library", ["maybe"]), RUN, ("adopt",), RUN]),
    "loosened": ("app", True, [("edit", "plugin", {"fr": "no"}), RUN, ("edit_grader", "outside", ["close"]), RUN]),
    "tightened": (
        "chat",
        True,
        [
            ("deploy", VAGUE),
            ("edit_grader", "outside", ["maybe"]),
            ("restate",),
            RUN,
            ("edit_grader", "outside", []),
            RUN,
        ],
    ),
}

ANSWERS = [GOOD, GOOD, GOOD, WRONG, VAGUE, {"fr": "no"}]
WORDS = [[], [], ["maybe"], ["close"]]


class Changes:
    def __init__(self, world, fork, system, python_grader):
        self.world, self.repo, self.fork, self.seen = world, world.repo, fork, Counter()
        self.system, self.python_grader = system, python_grader
        world.reset(python_grader)
        self.branch, self.frozen = "main", {"main": [], "other": []}  # what each branch's active grader also accepts
        self.down = set()
        self.asked = []  # each deployment that a run has called

    def take(self, name, *arguments):
        print(name, *arguments)  # shown if the test fails
        getattr(self, name)(*arguments)
        self.gate()

    def any_step(self, chance):
        pick = chance.choice
        steps = [RUN, RUN, ("run", pick([(), ("--reuse",), ("--fresh",)])), ("kill", pick([1, 20])), ("switch",)]
        steps += [("outage", target, "none") for target in sorted(self.down)] * 3 or [
            ("outage", pick(["system", *["grader"] * self.python_grader]), pick(list(OUTAGES)[1:]))
        ]
        steps += [("edit", part, pick(ANSWERS)) for part in PARTS[self.system]]
        steps += [("deploy", pick(ANSWERS))] * 2 * (self.system != "app")
        if self.python_grader:
            steps += [("restate",), *(("edit_grader", part, pick(WORDS)) for part in PARTS["grader"])]
            steps += [("adopt",)] * (self.drafted() != self.frozen[self.branch] and "grader" not in self.down)
        return pick(steps)

    @property
    def deployed(self):
        return self.world.deployed.get(self.system, {})

    def deserves_to_pass(self, deployed):
        """Under the present ruler: the active version's own files, and what lies outside the repository today."""
        accepted = ["yes", *self.frozen[self.branch], *self.world.read("grader", "outside")]
        return self.world.deserves_to_pass(self.system, deployed, accepted)

    def command(self, *arguments):
        return json.loads(self.repo.cli(*arguments, "--json").out)

    def edit(self, part, value):
        self.world.write(self.system, part, value)

    def deploy(self, value):
        self.world.deployed[self.system] = value

    def edit_grader(self, part, value):
        self.world.write("grader", part, value)

    def drafted(self):
        return self.world.read("grader", "code") + self.world.read("grader", "library")

    def adopt(self):
        activate(self.repo, self.repo.freeze("redesign", approve=True), "--yes")
        self.frozen[self.branch] = self.drafted()
        self.seen["a new grader"] += 1

    def restate(self):
        self.command("restate", "qa")

    def outage(self, target, outage):
        self.world.take_down(target, outage)
        self.down = self.down - {target} if outage == "none" else self.down | {target}

    def switch(self):
        git(self.repo, "add", "-A")
        git(self.repo, "commit", "-q", "--allow-empty", "-m", "Work")
        self.branch = "other" if self.branch == "main" else "main"
        git(self.repo, "switch", "-q", self.branch)

    def kill(self, appends):
        self.asked.append(self.deployed)
        (status,) = self.fork(run_until_killed, [(self.repo.root, self.system, appends)])
        self.seen[f"{self.system} killed"] += status == -signal.SIGKILL

    def run(self, options):
        self.asked.append(self.deployed)
        result = self.command("run", "qa", "--system", self.system, "--gate", *options)
        # `--reuse` asks for stored outputs, so like `gate` it cannot see behind a URL.
        self.judge("run --gate", result, self.asked if "--reuse" in options else [self.deployed])
        notes = " ".join(result.get("notes", ()))
        self.seen[f"{self.system} continued"] += "Continued" in notes and result["saved"]["system"] > 0
        self.seen[f"{self.system} not continued"] += "not continued" in notes
        if not self.down and "--reuse" not in options:
            # Refusing everything would be safe too. This also shows that the truth is what a sound run finds.
            truth = "pass" if self.deserves_to_pass(self.deployed) else "fail"
            assert result.get("verdict") in (truth, *["not_comparable"] * self.python_grader), result

    def gate(self):
        result = self.command("gate", f"qa/{self.system}")
        self.judge("gate", result, self.asked)
        self.seen["gate: no run as it is now"] += "as it is now" in result.get("error", "")

    def judge(self, command, result, deployments):
        if result.get("verdict") == "pass":
            assert any(map(self.deserves_to_pass, deployments)), f"{command} passed a system that would fail now"
            self.seen[f"{self.system} passed"] += 1
        self.seen[f"{command}: {result.get('verdict')}"] += 1


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with contextlib.closing(Endpoint()) as endpoint:
        yield World(tmp_path_factory.mktemp("changing").resolve() / "world", endpoint)


@pytest.fixture
def play(world, forked, monkeypatch):  # noqa: F811
    monkeypatch.setenv("PYTHONPATH", world.python_path)
    monkeypatch.syspath_prepend(world.folder / "outside")  # as PYTHONPATH does for a command of its own

    def play(opening):
        system, python_grader, first = OPENINGS[opening]
        changes, chance = Changes(world, forked, system, python_grader), random.Random(opening)
        for step in first:
            changes.take(*step)
        for _ in range(6 if python_grader else 12):  # a Python grader makes each step slower
            changes.take(*changes.any_step(chance))
        return changes.seen

    return play


def test_no_order_of_changes_gets_a_failing_system_through_the_gate(play):
    seen = sum(map(play, OPENINGS), Counter())
    wanted = {f"{system} passed" for system in ("app", "chat", "service")}
    wanted |= {f"{system} {what}" for system in ("app", "chat") for what in ("killed", "continued")}
    wanted |= {f"{how}: {verdict}" for how in ("gate", "run --gate") for verdict in ("pass", "fail", "inconclusive")}
    wanted |= {"service not continued", "chat not continued", "a new grader"}
    wanted |= {"gate: no run as it is now", "run --gate: not_comparable"}
    assert wanted - set(seen) == set()


def nothing(*arguments, **options):
    return None


@pytest.mark.parametrize(
    ("fix", "stand_in", "opening"),
    [
        # An unknown score is never a pass.
        ("features.releases.gate_rules._hold_to_the_worst", nothing, "German outage"),
        # Outputs belong to the system that made them.
        ("core.runs.draws.Draws.obstacle_to_continuing", nothing, "redeployed"),
        ("core.systems.system.Generation._require_same_model", nothing, "another model"),
        ("features.releases.gate.current_run", lambda history, name: history.find(name), "branches"),
        # What code depends on is observed.
        ("core.systems.files_read.Workspace.changed", lambda *arguments: [], "undeclared"),
        ("core.runs.run_to_gate._grader_change", nothing, "loosened"),
    ],
)
def test_the_model_notices_a_fix_that_is_gone(play, monkeypatch, fix, stand_in, opening):
    monkeypatch.setattr(f"eval_pipeline.{fix}", stand_in)
    with pytest.raises(AssertionError, match="passed a system that would fail now"):
        play(opening)
