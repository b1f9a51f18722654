"""The rules that every command keeps, held by walking the whole tree."""

import json
import re
from collections import defaultdict

import pytest

import eval_pipeline as ep
from eval_pipeline.cli.app import SECTIONS
from eval_pipeline.cli.main import command_tree
from eval_pipeline.core.common.errors import UnfinishedError
from tests.support.measuring import answers, cases
from tests.support.pages import section
from tests.support.repo import ROOT

TREE = command_tree()


def leaves(group, *path):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from leaves(command, *path, name)
        else:
            yield " ".join((*path, name)), command


COMMANDS = dict(leaves(TREE))
each_command = pytest.mark.parametrize("name", COMMANDS)


def options(name):
    found = (one for one in COMMANDS[name].params if one.param_type_name == "option" and not one.hidden)
    return {flag: one for one in found for flag in (*one.opts, *one.secondary_opts)}


@pytest.mark.parametrize("group", [(), ("pool",), ("review",)])
def test_help_lists_each_command_once_on_one_line(repo, monkeypatch, group):
    monkeypatch.setenv("COLUMNS", "80")
    asked, bare = repo.cli(*group, "--help"), repo.cli(*group)
    assert (asked.status, bare.status, bare.out, bare.err) == (0, 2, asked.out, "")
    listed = re.findall(r"^  (\w+)  +(.*)", asked.out, re.MULTILINE)
    assert sorted(name for name, _ in listed) == sorted((TREE.commands[group[0]] if group else TREE).commands)
    assert [text for _, text in listed if not re.fullmatch(r"[A-Z].*[^.]\.", text)] == []
    assert group or all(f"\n{title}:\n" in asked.out for title in SECTIONS)


@each_command
def test_each_option_is_explained(repo, name):
    printed = repo.cli(*name.split(), "--help").out
    assert printed.startswith(f"Usage: eval-pipeline {name} ") and not re.search(r"<\w+|[{}]", printed)
    for flag, option in options(name).items():
        assert flag in printed and option.help.endswith("."), flag
        assert option.is_flag or re.fullmatch(r"[A-Z@=:]+", option.metavar), flag
        assert option.help.endswith("Repeatable.") == option.multiple, flag


def test_an_option_takes_the_same_thing_in_every_command():
    forms = defaultdict(set)
    for name in COMMANDS:
        for flag, option in options(name).items():
            forms[flag].add(option.metavar)
    # These name a column, a path into one, a value or a file, as their commands need.
    varying = {"--against", "--case", "--column", "--id", "--input", "--reference"}
    assert {flag for flag, found in forms.items() if len(found) > 1} == varying


@each_command
def test_shared_options_have_their_defaults(name):
    found = options(name)
    assert "--json" in found and ("--max-cost" in found) == ("--max-calls" in found)
    for flag in found.keys() & {"--json", "--yes", "--dry-run"}:
        assert found[flag].default is False
    for flag in found.keys() & {"--by", "--encoding", "--max-cost", "--max-calls"}:
        assert found[flag].default is None and not found[flag].required
    if "--out" in found:
        assert found["--out"].help.startswith("A new ") != ("replace" in found["--out"].help)


@each_command
def test_a_misuse_gives_one_object_and_names_the_help(repo, name):
    outcome = repo.cli(*name.split(), "--json", "--no-such-thing")
    found = json.loads(outcome.out)
    assert (outcome.status, found["exit"], outcome.err) == (2, 2, f"Error: {found['error']}\n")
    assert found["error"].endswith(f". See: eval-pipeline {name} --help")


def least(name):
    """Something for each parameter that must be given."""
    required = [one for one in COMMANDS[name].params if one.required]
    return [word for one in required for word in ([one.opts[0]] * (one.param_type_name == "option") + ["nope"])]


@pytest.mark.parametrize("name", [name for name in COMMANDS if least(name)])
def test_a_name_that_does_not_exist_is_refused(repo, name):
    assert repo.refused(*name.split(), *least(name))


@pytest.mark.parametrize("name", [name for name in COMMANDS if name not in ("demo", "completion", "schema")])
def test_an_interrupt_gives_one_object_and_status_4(repo, monkeypatch, name):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    if name == "ui":
        monkeypatch.setattr(ep.Project, "find", interrupted)
    else:
        monkeypatch.setitem(vars(ep), function_of(name), interrupted)
    assert "Interrupted" in repo.json(*name.split(), *least(name), status=4)["error"]


def function_of(name):
    return "import_logs" if name == "import" else name.replace(" ", "_")


@each_command
def test_each_command_is_documented_and_has_a_function(name):
    listed = (ROOT / "docs/reference/commands.md").read_text().partition("\n## ")[0]
    assert re.search(rf"^\| `{name}[ `]", listed, re.MULTILINE)
    if name not in ("demo", "ui", "completion"):
        assert callable(getattr(ep, function_of(name)))
        assert f"`{function_of(name)}(" in section("docs/reference/commands.md", "Python")


def test_every_hint_and_example_names_a_real_command_and_its_options():
    paths = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("eval_pipeline/**/*.py")]
    hint = re.compile(r"(?:^|[`\"]|[:$&] )eval-pipeline ((?:pool |review )?[a-z]+)([^`\n]*)", re.MULTILINE)
    prose = {"check", "needs", "refuses"}
    found = [(path.name, *one) for path in paths for one in hint.findall(path.read_text(encoding="utf-8"))]
    assert len(found) > 100
    for where, name, rest in found:
        assert name in COMMANDS or name in prose, where
        named = re.findall(r" (--[a-z-]+)", re.split(r"eval-pipeline|#|, or ", rest)[0])
        assert not named or set(named) <= set(options(name)), (where, name, rest)


def test_out_replaces_only_what_can_be_made_again(repo):
    repo.draft(cases(4))
    repo.record(s=answers(4))
    repo.freeze()
    repo.run()
    for name in ("mine.html", "mine.csv", "mine.zip"):
        (repo.root / name).write_text("mine")
    for arguments in (["export", "qa", "mine.zip"], ["review", "export", "qa/s", "--grader", "correct", "mine.csv"]):
        assert "exists" in repo.refused(*arguments[:-1], "--out", arguments[-1])
    for command, name in (("report", "mine.html"), ("history", "mine.csv")):
        repo.json(command, "qa", "--out", name)
        assert "correct" in (repo.root / name).read_text()


def test_flips_past_a_table_are_not_promised_by_the_option(repo):
    repo.draft(cases(70))
    repo.record(old=answers(70), new=answers(70, wrong=range(70)))
    repo.freeze()
    for system in ("old", "new"):
        repo.run(system=system)
    assert "the first 5 (--flips N shows more)" in repo.cli("compare", "qa/old", "qa/new").out
    assert "the first 60 (more in --json)" in repo.cli("compare", "qa/old", "qa/new", "--flips", "70").out


@pytest.mark.parametrize("command", ["reveal", "scan", "retire"])
def test_completion_offers_suites_and_no_placeholder(repo, command):
    repo.draft(cases(4))
    assert repo.cli("completion", "bash", "--line", f"eval-pipeline {command} ").out.split() == ["qa"]


def test_a_server_that_dies_adds_no_second_object(repo, monkeypatch):
    def serve(project, port, announce):
        announce("http://127.0.0.1:3000")
        raise UnfinishedError("Dagster stopped by itself.")

    monkeypatch.setattr("eval_pipeline.orchestration.server.serve", serve)
    outcome = repo.cli("ui", "--json")
    assert (outcome.status, list(json.loads(outcome.out))) == (4, ["url"])
    assert "stopped by itself" in outcome.err
