"""Run all benchmarks or the named ones. The exit status is 1 if a target is missed."""

import argparse
import compileall
import importlib
import sys
from pathlib import Path

import eval_pipeline
from benchmarks.machine import describe
from benchmarks.report import Target

# Each names a module here whose `run()` yields tables, targets and notes.
NAMES = (
    *("coverage", "gate", "calibration", "bootstrap", "grading", "commands", "every_command", "scale", "looking_back"),
    *(
        "measurements",
        "answers",
        "report_filters",
        "leakage",
        "importing",
        "live",
        "conversations",
        "several",
        "cluster",
        "operations",
        "leaderboard",
        "cases",
        "case_files",
        "whole_set",
        "features",
    ),
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    names = parser.parse_args().names or NAMES
    if unknown := [name for name in names if name not in NAMES]:
        parser.error(f"there is no benchmark '{unknown[0]}'; choose from {', '.join(NAMES)}")
    # pip compiles an installed package, as it has the peers. A checkout may be compiled again by every process.
    compileall.compile_dir(Path(eval_pipeline.__file__).parent, quiet=1)
    print(describe())
    missed = False
    for name in names:
        print(f"\n## {name}", flush=True)
        for finding in importlib.import_module(f"benchmarks.{name}").run():
            print(f"\n{finding}", flush=True)
            missed |= isinstance(finding, Target) and not finding.met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
