"""How quickly the HTML report's filters answer at 100,000 cases, in Chromium.

A filter is timed from its control's event to the finished layout.
"""

import importlib
import re
import shutil
from typing import Any

import eval_pipeline as api
from benchmarks.report import Findings, Table, Target, require, seconds
from benchmarks.timing import scratch
from benchmarks.workloads import SUITE, Repository, answers, orders

CASES, ROUNDS, LIMIT = 100_000, 5, 0.1
# A control, and a value for it. A menu's value is the text of its option.
STEPS = (
    ("cases.outcome", "Failed"),
    ("cases.slice", "region=region-1"),
    ("cases.words", "region=region-1"),
    ("cases.words", "lamps total 12"),
    ("flips.slice", "region=region-1"),
    ("flips.words", "lamps total 12"),
    ("metric", "loose"),
)
# Returns the seconds from the control's event to the finished layout, the status of the cases, and the earlier value.
_SET = """([key, value]) => {
  const control = document.querySelector(`[data-key="${key}"]`), start = performance.now();
  const before = control.options ? control.selectedOptions[0].text : control.value;
  control.value = control.options ? [...control.options].find((option) => option.text === value).value : value;
  control.dispatchEvent(new Event("input"));
  document.body.getBoundingClientRect();
  return [(performance.now() - start) / 1000, document.querySelector("#cases output").textContent, before];
}"""


def _measure(tab: Any, devtools: Any, step: tuple[str, str]) -> tuple[float, float, str]:
    """The seconds that a step took on the clock and of the page's thread, and the list's status. It is then undone."""

    def thread_time() -> float:
        metrics = devtools.send("Performance.getMetrics")["metrics"]
        return float(next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime"))

    start = thread_time()
    taken, status, before = tab.evaluate(_SET, step)
    used = thread_time() - start
    tab.evaluate(_SET, (step[0], before))
    return taken, used, status


def run() -> Findings:
    if not (program := shutil.which("chromium")):
        yield "Skipped: this needs chromium."
        return
    with scratch() as root:
        repository, cases = Repository(root), orders(CASES)
        project, candidate = repository.project, answers(cases, 0.82)
        repository.record(production=answers(cases, 0.8), candidate=candidate)
        repository.write_rows("cases.jsonl", cases)
        exact = {"kind": "exact", "extract": "Total: (.*)"}
        graders = {"correct": exact, "loose": exact | {"kind": "numeric", "tolerance": 5}}
        repository.write_suite(exact, graders=graders, slices={"region": {"by": "region"}})
        repository.freeze()
        api.run(SUITE, "production", project=project)
        api.bless(f"{SUITE}/production", reason="A benchmark", by="author", project=project)
        api.run(SUITE, "candidate", project=project)
        written = api.report(SUITE, root / "report.html", project=project)
        with importlib.import_module("playwright.sync_api").sync_playwright() as driver:
            browser = driver.chromium.launch(executable_path=program, args=["--disable-background-networking"])
            tab = browser.new_context(offline=True).new_page()
            tab.goto((root / "report.html").as_uri())
            opened = tab.evaluate("performance.getEntriesByType('navigation')[0].loadEventStart / 1000")
            devtools = tab.context.new_cdp_session(tab)
            devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
            results = {step: [_measure(tab, devtools, step) for _ in range(ROUNDS)] for step in STEPS}
            browser.close()
    wrong = sum(
        not row["output"].endswith(f": {case['reference']}") for case, row in zip(cases, candidate, strict=True)
    )
    listed = [re.sub(r".* of |,", "", results[step][0][2]) for step in STEPS[:3]]
    in_region = sum(case["region"] == "region-1" for case in cases)
    require(listed == [str(wrong), str(in_region), str(in_region)], "the filters' counts differ from the files'")
    slowest = {step: (max(one[0] for one in rounds), max(one[1] for one in rounds)) for step, rounds in results.items()}
    yield Table(
        f"A report of {written.bytes / 1e6:.1f} MB on {CASES:,} cases, which opened in {seconds(opened)}",
        ["control", "value", f"slowest of {ROUNDS}", "in CPU time"],
        [[*step, *map(seconds, taken)] for step, taken in slowest.items()],
    )
    yield "\n".join(f"Left out: {note}" for note in written.left_out)
    yield Target.within("any filter of the report", max(taken for taken, _ in slowest.values()), LIMIT)
