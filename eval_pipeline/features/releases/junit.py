"""JUnit XML, which CI systems show as test results."""

from xml.etree import ElementTree

from eval_pipeline.core.common.text import printable
from eval_pipeline.core.render.numbers import scale_of
from eval_pipeline.core.results.audit import CheckResult
from eval_pipeline.core.results.releases import GateResult
from eval_pipeline.features.releases.gate_report import gaps_line

Case = tuple[str, str, str | None, str]  # class, name, "failure" or "skipped" or None, message


def _text(text: str) -> str:
    """XML has no way to write control characters, nor these two."""
    return printable(text).replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")


def _xml(suites: dict[str, list[Case]], /, **heading: str) -> str:
    root = ElementTree.Element("testsuites", {key: _text(value) for key, value in heading.items()})
    for name, cases in suites.items():
        failures, skipped = (str(sum(case[2] == kind for case in cases)) for kind in ("failure", "skipped"))
        suite = ElementTree.SubElement(
            root, "testsuite", name=_text(name), tests=str(len(cases)), failures=failures, errors="0", skipped=skipped
        )
        for group, title, outcome, message in cases:
            case = ElementTree.SubElement(suite, "testcase", classname=_text(group), name=_text(title))
            if outcome:
                ElementTree.SubElement(case, outcome, message=_text(message))
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"


def gate_junit(result: GateResult) -> str:
    suites = {f"{result.suite}@{result.version}": _gate_cases(result, result.suite)}
    return _xml(suites, name=gaps_line(result), claim=result.claim)


def gates_junit(gates: dict[str, GateResult]) -> str:
    """A test suite for each system. Its name is in each test's class too, which is how CI systems tell tests apart."""
    suites = {
        f"{gate.suite}@{gate.version}/{system}": _gate_cases(gate, f"{gate.suite}.{system}")
        for system, gate in gates.items()
    }
    gaps = " ".join(f"{system}: {gaps_line(gate)}" for system, gate in gates.items())
    return _xml(suites, name=gaps, claim=next(iter(gates.values())).claim)


def _gate_cases(result: GateResult, group: str) -> list[Case]:
    cases: list[Case] = []
    for row in result.rows:
        scale = scale_of(result, row.metric)
        message = f"{row.verdict}: {row.why}" + f", {row.unscored:,} of {row.n:,} unscored" * bool(row.unscored)
        if row.label in ("direct", "restated"):
            figures = scale.change(row.delta), scale.change_interval(row.lower, row.upper)
            message += f" ({', '.join(filter(None, figures))})"
        if row.waived_by:
            message += f", waived by {row.waived_by}"
        outcome = "failure" if row.blocks else None if row.verdict == "pass" else "skipped"
        cases.append((f"{group}.{row.metric}", row.slice, outcome, message))
    if result.verdict != "pass" and not any(row.blocks for row in result.rows):
        cases.append((group, "gate", "failure", f"{result.verdict}: {result.reason or 'a partial run'}"))
    return cases


def check_junit(result: CheckResult) -> str:
    failed: list[Case] = [("check", problem.what, "failure", problem.problem) for problem in result.problems]
    return _xml({"eval-pipeline check": failed or [("check", suite, None, "") for suite in result.suites]})
