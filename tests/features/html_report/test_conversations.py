"""Conversations in the report, in a browser."""

from eval_pipeline.features.html_report import cases as case_list
from tests.support.reports import Report
from tests.support.transcripts import with_state

ODD = '"note:\\nuser"'
TITLES = [
    *("user", "assistant calls find", f"assistant calls {ODD}", f"result of {ODD}", "result of find"),
    *("assistant", "user", "assistant", "output.ended", "final state"),
]


def test_a_conversation_unfolds_step_by_step_among_the_cases_and_the_flips(repo, show, monkeypatch):
    expected = [{"name": "find", "arguments": {"order": "A1"}}]
    cases = [{"id": name, "input": name, "reference": expected} for name in "ab"]
    repo.draft(cases, graders={"calls": {"kind": "tool_calls", "extra_calls": True}})
    repo.record(old={"a": with_state(), "b": "user:\n> Hi"}, s={"a": with_state("B2"), "b": "user:\n> Hi"})
    repo.freeze()
    repo.json("bless", repo.run(system="old")["run"], "--reason", "The first", "--by", "ana")
    repo.run()
    tab = show(Report(repo, "--candidate", "s"))
    tab.set_viewport_size({"width": 360, "height": 800})
    assert [tab.locator(f"#{name} .conversation").count() for name in ("cases", "flips")] == [1, 2]
    for section in (tab.locator("#cases"), tab.locator("#flips")):
        whole = section.locator(".conversation").last
        assert section.locator(".last").last.inner_text() == "It has shipped."
        whole.get_by_text("2 turns, 2 tool calls").click()
        assert whole.locator("b").all_inner_texts() == TITLES
        assert "<b>Perfect</b>" in whole.locator(".user").last.inner_text()
        whole.get_by_text("result of find").click()
        assert whole.locator(".output:visible").inner_text() == '{\n  "parcel": 12345678901234567890\n}'
    assert tab.evaluate("document.documentElement.scrollWidth") == 360
    tab.locator("#cases input").fill("seen")
    assert "B2" in tab.locator("#cases .tool .output:visible").inner_text()

    monkeypatch.setattr(case_list, "_LENGTHS", (20,))
    titles = show(Report(repo, "--candidate", "s")).locator("#cases .conversation b").all_text_contents()
    assert titles[:2] + titles[-2:] == TITLES[:2] + TITLES[-2:]
    assert sum("characters left out" in title for title in titles) == 1
