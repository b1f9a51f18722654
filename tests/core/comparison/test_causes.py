"""The split into causes, against a plain calculation."""

import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from tests.support.measuring import answers, bridge, cases, freeze, nonzero, program, run
from tests.support.repo import make_repo, row

GRADERS = {
    "exact": lambda reference, output: output == reference,
    "contains": lambda reference, output: reference in output,
}
OUTPUTS = st.sampled_from(["yes", "no", "yes or no", "yes please"])
SIDE = st.fixed_dictionaries(
    {
        "wording": st.sampled_from("aab"),
        "reference": st.sampled_from(["yes", "no"]),
        "weight": st.sampled_from([1, 1, 2, 5]),
        "topic": st.sampled_from("xxy"),
    }
)
CASE = st.fixed_dictionaries(
    {
        "fate": st.sampled_from(["kept", "kept", "kept", "removed", "added"]),
        "old": SIDE,
        "new": SIDE,
        "baseline": st.fixed_dictionaries({"a": OUTPUTS, "b": OUTPUTS}),
        "candidate": st.fixed_dictionaries({"a": OUTPUTS, "b": OUTPUTS}),
    }
)


def expected_effects(story, graders, topic):
    """The table of docs/reference/statistics.md, a case at a time. None where the slice has no core."""

    def members(side, absent):
        return [case for case in story if case["fate"] != absent and topic in (None, case[side]["topic"])]

    old, new = members("old", "added"), members("new", "removed")
    core = [case for case in old if any(case is other for other in new)]
    if not core:
        return None

    def mean(chosen, weights, inputs, references, grader, system="baseline"):
        total = 0
        for case in chosen:
            # An edited input brings its reference with it.
            side = inputs if case["old"]["wording"] != case["new"]["wording"] else references
            output = case[system][case[inputs]["wording"]]
            total += case[weights]["weight"] * GRADERS[graders[grader]](case[side]["reference"], output)
        return total / sum(case[weights]["weight"] for case in chosen)

    start, old_core = (mean(chosen, "old", "old", "old", "old") for chosen in (old, core))
    new_core, new_full = (mean(chosen, "new", "new", "new", "new") for chosen in (core, new))
    a00, a01, a10, a11 = (mean(core, "new", "old", r, g) for r in ("old", "new") for g in ("old", "new"))
    end = mean(new, "new", "new", "new", "new", "candidate")
    effects = {
        "removed": old_core - start,
        "weights": a00 - old_core,
        "grader": ((a01 - a00) + (a11 - a10)) / 2,
        "reference": ((a10 - a00) + (a11 - a01)) / 2,
        "inputs": new_core - a11,
        "environment": 0,
        "added": new_full - new_core,
        "unattributed": 0,
    }
    return effects, a11 - a10 - a01 + a00, end - new_full


@settings(max_examples=60)
@given(st.lists(CASE, min_size=3, max_size=12), st.sampled_from(list(GRADERS)), st.sampled_from(list(GRADERS)))
def test_effects_follow_the_table_and_sum_to_the_raw_movement(story, old_grader, new_grader):
    story[0]["fate"] = "kept"
    graders = {"old": old_grader, "new": new_grader}
    with tempfile.TemporaryDirectory() as folder:
        repo = make_repo(Path(folder))
        versions = []
        for side, absent in (("old", "added"), ("new", "removed")):
            rows = [
                {"id": f"c{n}", "input": f"{n}{case[side]['wording']}", **case[side]}
                for n, case in enumerate(story)
                if case["fate"] != absent
            ]
            rules = {"weights": {"column": "weight"}, "slices": {"topic": {"by": "topic"}}, "decision": side}
            repo.draft(rows, graders={"correct": {"kind": graders[side]}}, **rules)
            versions.append(freeze(repo))
        outputs = [
            {"q": f"{n}{wording}", **{system: case[system][wording] for system in ("baseline", "candidate")}}
            for n, case in enumerate(story)
            for wording in "ab"
        ]
        repo.write("outputs.csv", outputs)
        repo.write("systems.yaml", {"all": {"kind": "recorded", "file": "outputs.csv", "input": "q", "outputs": "*"}})
        old, new = versions
        bridged = bridge(repo, old, new, "baseline")
        compared = repo.json("compare", f"{old}/baseline", run(repo, new, "candidate")["run"])
    for found in bridged["rows"]:
        name = found["slice"]
        both = row(compared, name)
        if found["n_old"] and found["n_new"]:
            assert sum(found["effects"].values()) == approx(found["new_full"] - found["old_full"])
            assert sum(both["effects"].values()) == approx(both["candidate"] - both["baseline"])
        if expected := expected_effects(story, graders, name.partition("=")[2] or None):
            effects, interaction, system = expected
            assert (found["effects"], found["interaction"]) == (approx(effects), approx(interaction))
            assert both["effects"] == approx(effects | {"system": system})


def test_steps_merge_where_the_old_grader_cannot_read_the_new_references(repo):
    repo.draft(cases(2, reference="4"), graders={"correct": {"kind": "numeric"}})
    repo.record(model={"c0000": "5", "c0001": "4", "c0002": "3"})
    old = freeze(repo)
    repo.draft(cases(2, reference=lambda n: ["5", "four"][n]) + cases(1, start=2, reference="3"))
    found = row(bridge(repo, old, freeze(repo)))
    assert nonzero(found["effects"]) == approx({"added": 2 / 3 - 1 / 2})
    repo.draft(cases(2, reference="four"))
    found = row(bridge(repo, old, freeze(repo)))
    assert nonzero(found["effects"]) == {"unattributed": -0.5}
    assert "every mix" in found["unattributed_reason"]


def test_versions_that_share_no_case_have_nothing_to_attribute(repo):
    repo.draft(cases(2))
    repo.record(model=answers(4, wrong=[0]))
    old = freeze(repo)
    repo.draft(cases(2, start=2))
    new = freeze(repo)
    found = row(bridge(repo, old, new))
    assert (nonzero(found["effects"]), found["shift"]) == ({"unattributed": 0.5}, None)
    assert "share no case" in repo.cli("compare", f"{old}/model", f"{new}/model").out


def test_more_repeats_are_not_blamed_on_the_references(repo):
    repo.write("out.csv", "id,try,output\nc0000,1,no\nc0000,2,no\nc0001,1,yes\nc0001,2,no\n")
    repo.write("systems.yaml", {"model": {"kind": "recorded", "file": "out.csv", "repeat": "try"}})
    repo.draft(cases(2))
    old = freeze(repo)
    repo.draft(cases(2, reference=lambda n: ["no", "yes"][n]), runner={"repeats": 2})
    found = row(bridge(repo, old, freeze(repo)))
    assert nonzero(found["effects"]) == {"reference": 0.5, "unattributed": -0.25}
    assert "repeats" in found["unattributed_reason"]


def test_a_python_grader_that_reads_the_input_leaves_an_edit_to_inputs(repo):
    repo.write("grade.py", "def grade(case, output):\n    return output in case.input\n")
    graders = {"grounded": {"kind": "python", "call": "grade.py:grade"}}
    repo.draft(cases(2), graders=graders)
    program(repo, "return 'reworded'")
    old = freeze(repo)
    repo.draft(cases(2, input=lambda n: ["reworded 0", "question 1"][n]), graders=graders)
    assert nonzero(row(bridge(repo, old, freeze(repo), "app"))["effects"]) == {"inputs": 0.5}
