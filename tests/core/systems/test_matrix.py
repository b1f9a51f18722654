"""`matrix` and `arguments` in systems.yaml."""

import jsonschema
import pytest

import eval_pipeline as ep
from tests.support.endpoint import echo_cases
from tests.support.repo import row

APP = "def answer(text, top_k=0, tail=''):\n    return text + tail if int(text[1:]) < top_k else 'no'\n"


def specs(repo, entries):
    repo.draft(echo_cases(4))
    repo.write("systems.yaml", entries)
    return ep.Project.find(repo.root).suite("qa").systems.specs


@pytest.mark.parametrize(
    ("matrix", "names"),
    [
        ("prompt: [p/short.md, p/long.md], model: [a, b]", "short-a short-b long-a long-b"),
        ("model: [gpt-4.1, meta/llama-3.1:8b], settings.temperature: [0.70]", "gpt-4.1-0.70 llama-3.1-8b-0.70"),
        ("model: [m], settings: {seed: [1, 2]}", "m-1 m-2"),
        ("model: [m], settings: [{seed: 1, top_p: 0.5}, {seed: 2}]", "m-1-0.5 m-2"),
        ("model: [m], prompt: [a/p.md, b/p.md]", "m-a-p.md m-b-p.md"),
        ("model: [m], prompt: ['Say {{ input }}', '{{input}}']", "m-1 m-2"),
        ("model: {cheap: a, dear: b}", "cheap dear"),
    ],
)
def test_systems_are_named_after_their_values(repo, matrix, names):
    assert list(specs(repo, f"t: {{kind: openai, matrix: {{{matrix}}}}}")) == [f"t-{name}" for name in names.split()]


def test_a_combination_is_the_system_that_its_own_entry_would_be(repo):
    shared = {"kind": "openai", "settings": {"seed": 1}}
    matrix = {"model": ["a"], "settings.top_p": [0.5, 1]}
    entries = {"t": shared | {"matrix": matrix}, "own": shared | {"model": "a", "settings": {"seed": 1, "top_p": 0.5}}}
    found = specs(repo, entries)
    assert found["t-a-0.5"] == found["own"] != found["t-a-1"]
    schema = jsonschema.Draft7Validator(ep.schema("systems").schemas["systems"])
    assert schema.is_valid(entries)
    for bad in ({"model": "a"}, {"model": ["a"], "modle": ["b"]}, {"prompt": ["p.md"]}):
        assert not schema.is_valid({"t": shared | {"matrix": bad}})


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"matrix": {"model": ["a", "b"]}}, "defines the system 't-a' twice"),
        ({"matrix": {"model": ["b", "b"]}}, "key 't.matrix': 'model' has the same value twice"),
        ({"matrix": {"model": []}}, "'model' needs one value or more"),
        ({"matrix": ["model"]}, "write a block of keys"),
        ({"matrix": {"modle": ["b"]}}, "Did you mean 'model'?"),
        ({"model": "m", "matrix": {"model": ["b"]}}, "'model' is set outside the matrix too"),
        ({"matrix": {f"settings.{key}": [1, 2, 3] for key in "abcdef"}}, "729 systems, and the limit is 256"),
    ],
)
def test_a_bad_matrix_is_refused(repo, entry, message):
    repo.draft(echo_cases(2))
    repo.write("systems.yaml", {"t": {"kind": "openai", **entry}, "t-a": {"kind": "python", "call": "a.py:f"}})
    assert message in repo.refused("run", "qa", "--system", "t-a")


def test_nights_bridges_and_dagster_know_the_expanded_names(repo):
    import dagster as dg

    from eval_pipeline.orchestration.definitions import add_system_partitions

    settings = {"nightly": {"systems": ["s-b"]}, "bridge": {"anchors": ["s-a"]}}
    repo.write("wide.csv", [{"id": case["id"], "a": case["input"], "b": "no"} for case in echo_cases(4)])
    entry = {"kind": "recorded", "file": "wide.csv", "matrix": {"output": ["a", "b"]}}
    old = repo.start(echo_cases(4), entry, **settings)
    with dg.DagsterInstance.ephemeral() as instance:
        add_system_partitions(ep.Project.find(repo.root), instance)
        assert instance.get_dynamic_partitions("qa_grader_run_v1_0_0") == ["s-a", "s-b"]
    assert row(repo.json("nightly", "qa"), system="s-b")["estimate"] == 0
    repo.draft(echo_cases(4, wrong=1), **settings)
    assert row(repo.json("bridge", old, repo.freeze()), anchor="s-a")["new_full"] == 3 / 4


def test_arguments_reach_the_function_and_are_part_of_its_identity(repo):
    repo.write("app.py", APP)
    app = {"kind": "python", "call": "app.py:answer"}
    repo.start(echo_cases(4), app | {"matrix": {"arguments.top_k": [1, 3]}})
    runs = repo.run(system="s-*")["runs"]
    assert [row(run)["estimate"] for run in runs] == [1 / 4, 3 / 4]
    assert "arguments" in repo.json("compare", "qa/s-1", "qa/s-3")["differs"][0]["detail"]
    assert "as 's-*'" in repo.refused("run", "qa", "--system", "s")

    repo.write("systems.yaml", {"a": app, "b": app | {"arguments": {}}, "typo": app | {"arguments": {"topk": 1}}})
    systems = ep.Project.find(repo.root).suite("qa").systems
    assert systems.get("a").parts == systems.get("b").parts and "arguments" not in systems.get("a").parts
    message = repo.refused("run", "qa", "--system", "typo")
    assert "unexpected keyword argument 'topk', as it takes (text, top_k, tail)" in message
