"""Commands in any order, through the CLI, Python and Dagster, release only what may be released.

The model knows each version's cases and approvals, the active version, the baseline and every run. It says what
each `release` must do, and after every step the records on disk must be exactly the releases that it allowed.
"""

import json
import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import dagster as dg
import pytest
from hypothesis import Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import eval_pipeline as api
from eval_pipeline.core.contracts.thresholds import row_limits
from eval_pipeline.core.runs.history import History
from eval_pipeline.orchestration.definitions import add_system_partitions, definitions
from tests.support.gating import decisions, relabelled
from tests.support.measuring import answers
from tests.support.orchestration import materialize_one
from tests.support.repo import Repo, make_repo

SIZE, MOST = 40, 48
# `gone` answered only the first version's cases, so under an extension it can be bridged and never restated.
WRONG = {"gone": [30], "a": [31], "b": [32], "bad": range(10, 30)}
MARGINS = {"gate": {"margin": 0.3}, "bridge": {"margin": 0.3, "anchors": ["a", "b"]}}
REFUSALS = {
    "partial": "can never release",
    "unapproved": "is approved",
    "mixed": "and the active version is",
    "no baseline": "ended by a break",
    "bridged": "a bridged estimate cannot gate",
    "not restated": "It is not comparable with the baseline",
    "failed": "eval-pipeline waive",
}

# Random steps follow each of these. Chance alone seldom strings together the commands that a bridged row takes.
OPENINGS = {
    "first": [("run", 0, "bad", None), ("waive", 0), ("run", 0, "a", 35), ("run", 0, "a", None)],
    "unapproved": [("freeze", "metadata", False), ("run", 0, "a", None)],
    "corrected": [("freeze", "correction", True), ("run", 0, "a", None), ("activate", 0, None), ("bless", None)],
    "gone": [("freeze", "extension", True), ("activate", 0, "retired"), ("bless", None), ("run", 0, "a", None)],
    "carried": [("freeze", "extension", True), ("activate", 0, None), ("run", 0, "a", None), ("run", 0, "bad", None)],
    "redesigned": [("freeze", "redesign", True), ("activate", 0, "retired"), ("bless", None), ("run", 0, "a", None)],
}

routes = st.sampled_from(["cli", "python"])
systems = st.sampled_from(["a", "b", "bad"])
# An index from the end of a list, since the newest is the likeliest to matter.
recent = st.sampled_from([0, 0, 0, 1, 2, 3, 5])


def pick(items, back):
    return items[-1 - back % len(items)]


@dataclass
class Version:
    number: str
    cases: tuple[int, int]  # how many there are, and how many labels were fixed: all that a score depends on
    approved: bool = False

    @property
    def name(self):
        return f"qa@{self.number}"


@dataclass
class Run:
    id: str
    version: Version
    system: str
    whole: bool = True
    waived: bool = False


class Releases(RuleBasedStateMachine):
    def __init__(self, start, opening, seen):
        super().__init__()
        self.opening = opening
        self.seen, self.folder = seen, Path(tempfile.mkdtemp(dir=start.root.parent))
        self.repo = Repo(Path(shutil.copytree(start.root, self.folder / "repo")))
        self.versions = [Version("1.0.0", (SIZE, 0), approved=True)]
        self.active, self.runs, self.released = self.versions[0], [], {}
        self.learn_runs()
        (self.first,) = (run for run in self.runs if run.system == "gone")
        self.baseline = "gone", self.active.cases

    @initialize(route=routes)
    def open(self, route):
        for name, *arguments in self.opening:
            getattr(self, name)(route, *arguments)
            self.offer_the_newest_run()

    def teardown(self):
        shutil.rmtree(self.folder)

    def command(self, route, verb, *arguments, **options):
        """The result as a dict, or the refusal under `error`."""
        if route == "python":
            try:
                return getattr(api, verb)(*arguments, **options, project=self.repo.root).to_dict()
            except api.EvalError as error:
                return {"error": str(error)}
        flags = {"change_class": "class", "break_reason": "break"}
        words = [f"--{flags.get(key, key)}={value}" for key, value in options.items() if value is not None]
        return json.loads(self.repo.cli(verb, *arguments, *words, "--json").out)

    def learn_runs(self):
        """Bridges and activations make runs too, and any of them may be offered for release."""
        known, versions = {run.id for run in self.runs}, {version.number: version for version in self.versions}
        for head in History(api.Project.find(self.repo.root).suite("qa")).runs:
            if head.id not in known:
                self.runs.append(Run(head.id, versions[head.version], head.system))

    def approved(self, version):
        return all(earlier.approved for earlier in self.versions[: self.versions.index(version) + 1])

    def scorable(self, system, cases):
        return system != "gone" or cases[0] == SIZE

    @precondition(lambda self: len(self.versions) < 5)
    @rule(
        route=routes, change=st.sampled_from(["extension", "correction", "metadata", "redesign"]), at_once=st.booleans()
    )
    def freeze(self, route, change, at_once):
        size, fixed = self.versions[-1].cases
        size, fixed = size + 2 * (change == "extension"), fixed + (change in ("correction", "redesign"))
        self.repo.draft(relabelled(size, *range(fixed)), **MARGINS, population=f"Edition {len(self.versions)}")
        result = self.command(route, "freeze", "qa", change_class=change, reason="a change", by="author")
        self.versions.append(Version(result["version"], (size, fixed)))
        if at_once:
            self.approve(route, 0, "reviewer")

    @precondition(lambda self: len(self.versions) > 1)
    @rule(route=routes, back=recent, by=st.sampled_from(["reviewer", "reviewer", "author"]))
    def approve(self, route, back, by):
        version = pick(self.versions[1:], back)
        assert ("error" in self.command(route, "approve", version.name, by=by)) == (by == "author")
        version.approved |= by != "author"

    @precondition(lambda self: len(self.versions) > 1)
    @rule(route=routes, back=recent, reason=st.sampled_from([None, None, "retired"]))
    def activate(self, route, back, reason):
        version = pick(self.versions, back)
        result = self.command(route, "activate", version.name, break_reason=reason, by="lead")
        carried = self.baseline and not reason
        allowed = self.approved(version)
        assert ("error" not in result) == allowed, result
        if allowed:
            self.active, self.baseline = version, (self.baseline[0], version.cases) if carried else None
        self.learn_runs()

    @rule(route=routes, back=recent, system=systems, limit=st.sampled_from([None, None, 35]))
    def run(self, route, back, system, limit):
        version = pick(self.versions, back)
        result = self.command(route, "run", version.name, system=system, limit=limit)
        self.runs.append(Run(result["run"], version, system, whole=limit is None))

    @rule(back=recent, system=systems)
    def materialize(self, back, system):
        """A version with its run, its bridge and the latest release. It may add runs, and never a decision."""
        version = pick(self.versions, back)
        ending, project = version.number.replace(".", "_"), api.Project.find(self.repo.root)
        assets = definitions(project).assets
        last = [f"release_{name}" for name in self.released][-1:]
        keys = [asset.key for asset in assets if asset.key.path[-1].endswith((ending, *last))]
        before = sorted((self.repo.folder / "decisions").iterdir())
        with dg.DagsterInstance.ephemeral() as instance:
            add_system_partitions(project, instance)
            results = [materialize_one(assets, key, system, instance) for key in keys]
        assert sum(len(result.get_asset_materialization_events()) for result in results) == len(keys) >= 2
        assert sorted((self.repo.folder / "decisions").iterdir()) == before
        self.seen["dagster"] += 1
        self.seen["a release in dagster"] += len(last)
        self.learn_runs()

    @rule(route=routes, back=st.one_of(st.none(), recent))
    def bless(self, route, back):
        run = self.first if back is None else pick(self.runs, back)
        allowed = run.whole and self.approved(run.version) and self.scorable(run.system, run.version.cases)
        assert ("error" not in self.command(route, "bless", run.id, reason="the best", by="lead")) == allowed
        if allowed:
            self.baseline = run.system, run.version.cases

    @rule(route=routes, back=recent)
    def waive(self, route, back):
        run = pick(self.runs, back)
        result = self.command(route, "waive", run.id, slice="all", owner="owner", reason="accepted")
        assert ("error" not in result) == (run.whole and self.approved(run.version))
        run.waived |= "error" not in result

    def obstacle(self, run, error):
        if not run.whole:
            return "partial"
        if not self.approved(run.version):
            return "unapproved"
        if not self.baseline:
            return "no baseline"
        if run.version.cases != self.active.cases:
            return "mixed"
        system = self.baseline[0]
        scored = {(other.system, other.version.cases) for other in self.runs if other.whole}
        is_restated = (system, self.active.cases) in scored and self.scorable(system, self.active.cases)
        if not (is_restated or self.baseline[1] == self.active.cases):  # an activation has carried it here
            return "bridged" if REFUSALS["bridged"] in error else "not restated"
        # Whether unscored cases leave too much room is the gate's arithmetic, which this model does not repeat.
        if not self.scorable(run.system, run.version.cases):
            return "unscored" if error else None
        return "failed" if run.system == "bad" != system and not run.waived else None

    @rule(route=routes, back=recent, waived=st.booleans())
    def release(self, route, back, waived):
        if waived:
            self.waive(route, back)
        run, name = pick(self.runs, back), f"r{len(self.released)}"
        result = self.command(route, "release", run.id, name=name, by="lead")
        if obstacle := self.obstacle(run, result.get("error", "")):
            assert "error" in result, f"released, though {obstacle}"
            assert REFUSALS.get(obstacle, obstacle) in result["error"]
            self.seen[obstacle] += 1
            return
        assert "error" not in result, result
        record = result["record"]
        assert (record["version"], record["candidate"]["run"]["fingerprint"]) == (
            self.active.number,
            record["fingerprint"],
        )
        size = self.active.cases[0]
        rows = (
            [(True, size)]
            if self.scorable(self.baseline[0], self.active.cases)
            else [(True, SIZE), (False, size - SIZE)]
        )
        assert [(row["label"] in ("direct", "restated"), row["n"]) for row in record["rows"]] == rows
        self.seen["released with cases apart"] += len(rows) > 1
        assert record["verdict"] == "pass" or (run.waived and not record["candidate"]["run"]["unscored"])
        self.released[name] = run.id
        self.seen[f"released by {route}"] += 1
        self.seen["released under a later version"] += self.active is not self.versions[0]
        self.seen["released with an exception"] += record["verdict"] != "pass"

    @rule(route=routes, back=recent, system=systems, limit=st.sampled_from([None, None, 35]), waived=st.booleans())
    def run_and_release(self, route, back, system, limit, waived):
        self.run(route, back, system, limit)
        self.release(route, 0, waived)

    @invariant()
    def offer_the_newest_run(self):
        self.release(["cli", "python"][len(self.runs) % 2], 0, waived=False)

    @invariant()
    def nothing_else_was_released(self):
        assert {r["name"]: r["candidate"]["run"]["id"] for r in decisions(self.repo, "release")} == self.released


@pytest.fixture
def play(tmp_path):
    start = make_repo(tmp_path / "start")
    start.draft(relabelled(SIZE), **MARGINS)
    start.freeze()
    start.record(**{name: answers(SIZE if name == "gone" else MOST, wrong) for name, wrong in WRONG.items()})
    start.json("bless", start.run(system="gone")["run"], "--reason", "the first", "--by", "lead")

    def play(opening):
        seen = Counter()
        machine = seed(opening)(lambda: Releases(start, OPENINGS[opening], seen))
        options = settings(max_examples=4, stateful_step_count=16, phases=[Phase.generate], report_multiple_bugs=False)
        run_state_machine_as_test(machine, settings=options)
        return seen

    return play


def test_no_order_of_commands_releases_what_it_must_not(play):
    seen = sum(map(play, OPENINGS), Counter())
    reached = ["by cli", "by python", "under a later version", "with an exception", "with cases apart"]
    wanted = {*REFUSALS, "dagster", "a release in dagster", *(f"released {how}" for how in reached)}
    assert wanted - set(seen) == set()


def no_row_is_required(spec, metric, names):
    return [replace(row_limits(spec, metric, name), required=False) for name in names]


@pytest.mark.parametrize(
    ("guard", "stand_in", "opening", "obstacle"),
    [
        ("features.releases.release._require_whole", None, "first", "partial"),
        ("features.releases.gate.require_approved_run", None, "unapproved", "unapproved"),
        ("features.releases.gate._mixture", None, "corrected", "mixed"),
        ("features.releases.gate_rules.limits_by_slice", no_row_is_required, "gone", "not restated"),
    ],
)
def test_the_model_notices_a_guard_that_is_gone(play, monkeypatch, guard, stand_in, opening, obstacle):
    monkeypatch.setattr(f"eval_pipeline.{guard}", stand_in or (lambda *arguments: None))
    with pytest.raises(AssertionError, match=f"released, though {obstacle}"):
        play(opening)
