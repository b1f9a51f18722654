"""The Python API, and the keys and output that scripts and people depend on."""

import ast
import inspect
import pickle
import re

import pytest

import eval_pipeline as ep
from eval_pipeline.core.render.document import table, to_markdown
from eval_pipeline.core.render.terminal import show
from tests.support.measuring import answers, bridge, cases, freeze, run


@pytest.fixture
def versions(repo):
    repo.draft(cases(4))
    repo.record(old=answers(4, wrong=[0]), new=answers(4, wrong=[0, 1]))
    first = freeze(repo)
    repo.draft(cases(4, reference=lambda n: "yes" if n else "no"))
    return first, freeze(repo)


def test_each_verb_gives_a_typed_result_and_a_frame(repo, versions):
    first, second = versions
    project = repo.folder
    baseline, candidate = ep.run(first, "old", project=project), ep.run(second, "new", project=project)
    assert baseline.to_pandas().loc[0, "estimate"] == baseline.rows[0].estimate == 0.75
    assert ep.restate(second, project=project).to_pandas()[["system", "estimate"]].values.tolist() == [["old", 1]]
    bridged = ep.bridge(first, second, "old", project=project)
    assert bridged.to_pandas().loc[0, "effects.reference"] == 0.25
    assert bridged.to_pandas("labels").label.tolist() == ["restated"]
    compared = ep.compare(baseline.run, candidate.run, project=project)
    assert compared.to_pandas().loc[0, "effects.system"] == -0.25
    assert compared.to_pandas("flips").id.tolist() == ["c0001"]
    assert compared.to_dict() == repo.json("compare", baseline.run, candidate.run)
    assert ep.sql("SELECT count(*) AS n FROM runs", project=project).to_pandas().n.tolist() == [3]
    with pytest.raises(ep.EvalError, match="no system 'nope'"):
        ep.run(first, "nope", project=project)


def test_the_json_keys_that_scripts_depend_on(repo, versions):
    first, second = versions
    ran, bridged = run(repo, second, "new"), bridge(repo, first, second)
    compared = repo.json("compare", f"{first}/old", ran["run"])
    effects = "removed weights grader reference inputs environment added unattributed"
    promised = [
        (ran, "run calls rows"),
        (ran["calls"], "system judge"),
        (ran["rows"][0], "metric slice n estimate lower upper scored system_error grader_error missing"),
        (compared["rows"][0], "metric slice label reason n delta lower upper effects"),
        (bridged, "calls labels rows"),
        (bridged["labels"][0], "metric slice label reason"),
        (bridged["rows"][0], "metric slice anchor old_full old_core new_core new_full added_only shift lower upper"),
        (bridged["rows"][0], "improved unchanged regressed effects"),
    ]
    assert [key for found, keys in promised for key in keys.split() if key not in found] == []
    assert list(bridged["rows"][0]["effects"]) == effects.split()
    assert list(compared["rows"][0]["effects"]) == [*effects.split(), "system"]


@pytest.mark.parametrize("columns", [20, 50, 80])
def test_a_narrow_terminal_cuts_no_name_or_figure_in_two(monkeypatch, capsys, columns):
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": str(columns)}.items():
        monkeypatch.setenv(name, value)
    cells = ["subject=virology", "[red]a long[/red] answer that has to wrap somewhere", "-15.9 to -4.3"]
    show(table(["slice", "candidate said", "95% interval"], [cells], "llr"))
    printed = re.sub("\x1b\\[[0-9;]*m", "", capsys.readouterr().out)
    assert [text for text in (cells[0], cells[2], *cells[1].split()) if text not in printed] == []
    assert max(map(len, printed.splitlines())) <= max(columns, 45)


def test_users_text_stays_text(capsys):
    document = table(["a", "b"], [["x|y <b>", "\x1b[2J"]], "ll")
    assert to_markdown(document).splitlines()[2] == r"| x\|y &lt;b&gt; | \\x1b\[2J |"
    show(document)
    assert "\x1b" not in capsys.readouterr().out


def test_an_empty_query_keeps_its_columns(repo):
    assert list(ep.sql("SELECT run, system FROM runs", project=repo.root).to_pandas()) == ["run", "system"]


def test_the_verbs_that_are_typed_listed_and_loaded_are_the_same():
    imports = (node for node in ast.walk(ast.parse(inspect.getsource(ep))) if isinstance(node, ast.ImportFrom))
    typed = {name.name: node.module for node in imports for name in node.names if name.asname}
    loaded = {name: inspect.unwrap(getattr(ep, name)).__module__ for name in dir(ep)}
    assert typed == loaded and sorted(loaded) == sorted(ep.__all__)
    assert pickle.loads(pickle.dumps(ep.run)) is ep.run
