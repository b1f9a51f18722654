"""The product's own words are explained where they are used, once, and only there."""

import re

import pytest

from eval_pipeline.core.render.glossary import MEANINGS, definitions
from tests.support.repo import make_repo

CASES = [{"id": f"c{number}", "input": f"q{number}", "reference": "yes"} for number in range(12)]
SYSTEM = {"kind": "python", "call": "app.py:answer"}


def explained(text):
    """The words whose meaning the text gives, each as often as it gives it."""
    return [word for word, meaning in MEANINGS.items() for _ in range(" ".join(text.split()).count(meaning))]


def started(repo, rows, **settings):
    repo.write("app.py", "def answer(question):\n    return 'yes'\n")
    repo.start(rows, SYSTEM, **settings)
    return repo


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    """No families. 1.1.0 corrects a reference, and the draft adds a case."""
    repo = started(make_repo(tmp_path_factory.mktemp("words")), CASES, gate={"claim": "suite"})
    repo.json("bless", repo.run()["run"], "--draws", 2, "--reason", "today", "--by", "me")
    corrected = [CASES[0] | {"reference": "no"}, *CASES[1:]]
    repo.write("cases.jsonl", corrected)
    repo.freeze("correction")
    repo.write("cases.jsonl", [*corrected, {"id": "new", "input": "q", "reference": "yes"}])
    return repo


def test_a_bridge_explains_its_words_and_has_a_core_only_where_the_cases_differ(suite):
    same_cases, more_cases = (suite.cli("bridge", "qa@1.0.0", f"qa@{new}").out for new in ("1.1.0", "draft"))
    assert explained(same_cases) == ["anchor", "restated"] and not re.search(r"\bcore\b", same_cases)
    assert "core shift" in more_cases and more_cases.count("The core is the 12 cases in both versions") == 1


def test_a_gate_explains_draws_in_the_terminal_the_comment_and_the_page(suite):
    printed = suite.cli("run", "qa", "--system", "s", "--gate", "--markdown", "gate.md").out
    suite.json("report", "qa")
    assert explained(printed).count("draw") == 1
    for name in ("gate.md", "qa.html"):
        text = (suite.root / name).read_text().replace("&#39;", "'").replace("\\", "")
        assert explained(text).count("draw") == 1 and "effective" not in text


def test_a_suite_without_families_shows_no_column_for_them(suite):
    for command in (["run", "qa", "--system", "s"], ["compare", "qa/@baseline", "qa/s"]):
        printed = suite.cli(*command).out
        assert re.search(r"slice .*cases +(score|baseline)", printed) and not re.search("eff|fam", printed)


def test_a_suite_with_families_shows_what_its_cases_are_worth(repo):
    rows = [case | {"chat": f"chat{number // 3}"} for number, case in enumerate(CASES)]
    printed = started(repo, rows, cases={"file": "cases.jsonl", "family": "chat"}).cli("run", "qa", "--system", "s").out
    repo.json("report", "qa")
    assert re.search(r"cases +effective .*\n.*\n all +12 +4 ", printed)
    assert explained(printed) == explained((repo.root / "qa.html").read_text()) == ["effective"]


@pytest.mark.parametrize(
    ("command", "words"),
    [((), ["draw", "family"]), (["bridge"], ["anchor"]), (["bless"], ["draw"]), (["split"], ["family"]), (["tag"], [])],
)
def test_help_explains_the_words_that_it_uses(repo, command, words):
    assert explained(repo.cli(*command, "--help").out) == words


def test_names_and_paths_are_not_taken_for_words():
    assert definitions(["draw-3f40 in datasets/family/anchor.csv, draws@1.0.0 and a drawing"]) == {}


def test_diff_with_one_argument_compares_with_the_draft(suite):
    for given, old, corrected in (("qa", "1.1.0", []), ("qa@draft", "1.1.0", []), ("qa@1.0.0", "1.0.0", ["c0"])):
        diff = suite.json("diff", given)
        assert (diff["old"], diff["new"]) == (f"qa@{old}", "qa@draft")
        assert (diff["added"], diff["reference_changed"]) == (["new"], corrected)


def test_diff_of_a_suite_that_was_never_frozen_says_so(repo):
    repo.draft(CASES)
    assert "eval-pipeline freeze qa" in repo.refused("diff", "qa")
