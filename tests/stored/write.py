"""Write a repository and its store, which every later release must still read.

    python -m tests.stored.write NAME [CHECKOUT]

This writes NAME.zip and NAME.json beside this file, with the code in CHECKOUT (by default this one). The JSON has
commands that only read, and what they printed then. Add a fixture when something new is stored; never replace one.
"""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from collections import Counter
from contextlib import closing
from pathlib import Path

from tests.support import shop
from tests.support.endpoint import Endpoint, chat, matching_judge
from tests.support.gating import commit
from tests.support.logs import INSPECT
from tests.support.markers import contents
from tests.support.repo import Repo

HERE = Path(__file__).parent
# Each system says "yes" but for these cases. Case 0 is labelled "yes" by mistake until 1.1.0.
SAYS_NO = {"old": {0, 1, 2, 3, 4, 5}, "new": {0, 1, 20}, "live": {1, 2, 3, 4}}
LIVE = f"def answer(text):\n    return 'no' if int(text.split()[-1]) in {sorted(SAYS_NO['live'])} else 'yes'\n"
READING = "from pathlib import Path\n\ndef answer(text):\n    said = Path(__file__).with_name('said.txt').read_text()\n"
SCORES = "SELECT DISTINCT version, system, metric, slice, n, estimate, lower, upper FROM scores ORDER BY ALL"
QUESTIONS = [
    ("gate", "qa/new"),
    ("gate", "qa/live"),
    ("compare", "qa@1.0.0/old", "qa@1.2.0/new"),
    ("diff", "qa@1.0.0", "qa@1.2.0"),
    ("bridge", "qa@1.0.0", "qa@1.1.0", "--anchor", "old", "--anchor", "live", "--max-calls", "0"),
    ("sql", SCORES),
    ("sql", "SELECT version, class, cases, fingerprint, digest FROM snapshots ORDER BY ALL"),
    ("sql", "SELECT system, output, count(*) AS n FROM outputs GROUP BY ALL ORDER BY ALL"),
    ("sql", "SELECT DISTINCT metric, status, score, reason, served_model FROM grades ORDER BY ALL"),
    ("sql", "SELECT DISTINCT old_version, new_version, metric, slice, label FROM labels ORDER BY ALL"),
]
MORE_QUESTIONS = [
    ("calibrate", "kept", "--grader", "correct", "--by", "lead"),
    ("review", "status", "people"),
    ("sql", "SELECT DISTINCT suite, version, system, metric, n, estimate FROM scores WHERE suite <> 'qa' ORDER BY ALL"),
    ("sql", "SELECT version, case_id, input, reference FROM cases WHERE suite = 'kept' ORDER BY ALL"),
    ("leakage", "sealed"),
    ("gate", "sealed/held"),
    ("pool", "list", "kept", "--state", "all"),
    ("compare", "imported/small", "imported/large"),
]
NEWER_QUESTIONS = [
    ("compare", "measured"),
    ("compare", "measured/first", "measured/second"),
    ("gate", "measured/second"),
    ("gate", "drawn/second"),
    ("gate", "carried/app"),
    ("gate", "cloned/app"),
    ("cases", "talks/agent"),
    ("cases", "pictures/seeing"),
    ("sql", "SELECT suite, round(sum(cost), 9) AS cost FROM outputs GROUP BY ALL ORDER BY ALL"),
]
MACHINE_PATH = re.compile(rb"/(tmp|home|root|work|Users|var|dev)/")
WHY = "--reason", "a test", "--by", "lead"
ERASED, SECRET = "Bitte vergessen", "Geheime Frage"
# Wording may change between releases, and so may whatever is made anew.
UNPINNED = {"reason", "notes", "next_step", "unattributed_reason", "bridge", "attempts"}


class Written(Repo):
    """Runs each command as a process, so that any checkout's code can be the writer."""

    checkout = HERE.parents[1]

    def ask(self, *arguments):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("EVAL_PIPELINE_")}
        version = tomllib.loads((self.checkout / "pyproject.toml").read_text())["project"]["version"]
        with tempfile.TemporaryDirectory() as site:  # runs record the installed version, which may be another
            (installed := Path(site, f"eval_pipeline-{version}.dist-info")).mkdir()
            (installed / "METADATA").write_text(f"Name: eval-pipeline\nVersion: {version}\n")
            environment["PYTHONPATH"] = f"{site}{os.pathsep}{self.checkout}"
            out, err = (process := self.spawn(*arguments, "--json", env=environment)).communicate()
        assert "error" not in json.loads(out), err
        return process.returncode, json.loads(out)

    def json(self, *arguments, status=None):
        return self.ask(*arguments)[1]


def rows(count, corrected):
    return [
        {"id": f"c{n:02}", "input": f"Frage Nr. {n}", "reference": "no" if corrected and n == 0 else "yes"}
        | {"family": f"f{n // 2}", "language": "en" if n < 20 else "de"}
        for n in range(count)
    ]


def story(repo, judge):
    def answer(system, n):
        return "no" if n in SAYS_NO[system] else "yes"

    def draft(count, corrected):
        graders = {
            "correct": {"kind": "exact"},
            "short": {"kind": "python", "call": "graders.py:short"},
            "judged": judge.judge(),
            "earlier": {"kind": "recorded", "file": "verdicts.csv", "id": "id", "output": "output", "score": "verdict"},
        }
        slices = {"language": {"by": "language"}, "german": {"where": "language = 'de'", "critical": True}}
        repo.draft(rows(count, corrected), graders=graders, slices=slices, nightly={"systems": ["live"]})

    repo.write("graders.py", "def short(case, output):\n    return len(output) < 3\n")
    verdicts = [{"id": f"c{n:02}", "output": o, "verdict": int(o == "yes")} for n in range(40) for o in ("yes", "no")]
    repo.write("verdicts.csv", verdicts)
    repo.write("live.py", LIVE)
    for name in ("old", "new"):
        repo.write(f"{name}.jsonl", [{"id": f"c{n:02}", "output": answer(name, n)} for n in range(40)])
    recorded = {name: {"kind": "recorded", "file": f"{name}.jsonl"} for name in ("old", "new")}
    repo.write("systems.yaml", recorded | {"live": {"kind": "python", "call": "live.py:answer"}})
    draft(30, corrected=False)
    commit(repo)
    repo.freeze()
    repo.run(system="live")
    repo.json("bless", repo.run(system="old")["run"], "--reason", "in production", "--by", "lead")

    draft(30, corrected=True)
    corrected = repo.freeze("correction", approve=True)
    repo.json("bridge", "qa@1.0.0", corrected, "--anchor", "old", "--anchor", "live")
    repo.json("activate", corrected, "--by", "lead", "--yes")
    draft(40, corrected=True)
    repo.json("activate", repo.freeze("extension", approve=True), "--by", "lead", "--yes")

    run = repo.run(system="new")["run"]
    for name in dict.fromkeys(row["slice"] for row in repo.json("gate", run)["rows"] if row["blocks"]):
        repo.json("waive", run, "--slice", name, "--owner", "owner", "--reason", "accepted", "--expires", "2999-01-01")
    repo.json("release", run, "--name", "first", "--by", "lead")
    repo.json("nightly", "qa")


def write_suite(repo, name, examples, systems, **settings):
    repo.write(f"../{name}/cases.jsonl", examples)
    repo.write(f"../{name}/systems.yaml", systems)
    base = {"decision": "Good enough?", "cases": {"file": "cases.jsonl"}, "graders": {"correct": {"kind": "exact"}}}
    repo.write(f"../{name}/suite.yaml", base | settings)


def more_suites(repo):
    """What 0.2.0 added. The labels are simulated."""

    def start(name, cases, system, **settings):
        """The system says "no" to the first case, and "yes" to the rest."""
        outputs = [{"id": case["id"], "output": "yes" if n else "no"} for n, case in enumerate(cases)]
        repo.write(f"../{name}/outputs.jsonl", outputs)
        write_suite(repo, name, cases, {system: {"kind": "recorded", "file": "outputs.jsonl"}}, **settings)
        if "leakage" in settings:
            repo.json("leakage", f"{name}@draft", "--dismiss", cases[-1]["id"], *WHY)
        repo.json("freeze", name, *WHY)
        return repo.run(suite=name, system=system)["run"]

    # Cases in the store, a calibration set, an erased case and a pool.
    labels = [{"id": f"c{n:02}", "output": o, "label": o == "yes" or n == 0} for n in range(6) for o in ("yes", "no")]
    repo.write("../kept/labels.jsonl", labels)
    cases = [case | {"input": ERASED if case["id"] == "c05" else case["input"]} for case in rows(6, corrected=False)]
    start("kept", cases, "stored", keep_cases="store", calibration={"correct": {"file": "labels.jsonl"}})
    repo.json("calibrate", "kept", "--by", "lead")
    repo.json("calibrate", "kept", "--labels", "datasets/kept/labels.jsonl")  # not frozen, so only the store has it
    repo.json("erase", "kept", "c05", *WHY, "--yes")
    repo.json("calibrate", "kept", "--by", "lead")
    repo.write("../../traces.jsonl", [{"input": f"Eine neue Frage zu {word}", "reference": "no"} for word in "AB"])
    added = repo.json("pool", "add", "kept", "--from", "traces.jsonl")["added"]
    repo.json("pool", "accept", "kept", added[0], *WHY)

    # People as the grader. The annotator passes all, and then takes one back.
    repo.write("../people/rubric.md", "An answer is fine if it is polite.")
    grader = {"kind": "review", "rubric": "rubric.md", "choices": {"fine": 1, "poor": 0}}
    run = start("people", rows(4, corrected=False), "reviewed", graders={"good": grader})
    repo.json("review", "export", run, "--unjudged", "--out", "sheet.csv")
    with (repo.root / "sheet.csv").open(encoding="utf-8-sig", newline="") as file:
        sheet = list(csv.DictReader(file))
    for poor in (None, "no"):
        repo.write("../../back.csv", [row | {"label": "poor" if row["output"] == poor else "fine"} for row in sheet])
        repo.json("review", "import", "back.csv", "--by", "annotator")

    # A holdout with a reviewed match and an exposed family.
    repo.write("../sealed/train.jsonl", [{"input": "SEEN BEFORE, IN OTHER LETTERS!"}])
    cases = [case | {"input": f"{SECRET} {n}"} for n, case in enumerate(rows(8, corrected=False))]
    cases[7]["input"] = "Seen before, in other letters"
    run = start("sealed", cases, "held", role="holdout", leakage={"sources": ["train.jsonl"]})
    repo.json("bless", run, *WHY)
    repo.json("reveal", "sealed", "c00", *WHY)

    logs = [Path(shutil.copy(INSPECT / name, repo.root)) for name in ("small.eval", "large.eval")]
    repo.json("import", *(log.name for log in logs), "--suite", "imported", "--by", "author")
    for log in logs:
        log.unlink()


def every_metric(repo, endpoint):
    """Each kind of metric, criteria, pairwise and prices. Half the cases are "yes", and half "no"."""
    right, wrong, asked = "the answer to this is yes", "the answer to this is no", Counter()

    def reply(call):
        """`first` always says yes. `second` is right, but for its first try at each of the cases 0 and 1."""
        model = call.body["model"]
        if model == "rubric":
            scores = {"polite": 1, "agrees": int(call.prompt == right)}
            return json.dumps({name: {"reason": "as stated", "score": score} for name, score in scores.items()})
        if model == "wins":
            winner = {f"{right} | {wrong}": "A", f"{wrong} | {right}": "B"}.get(call.prompt, "tie")
            return json.dumps({"reason": "as stated", "winner": winner})
        asked[model, call.prompt] += 1
        n = int(call.prompt.split()[-1])
        says_yes = model == "first" or (n % 2 == 0) != (n < 2 and asked[model, call.prompt] == 1)
        return chat(right if says_yes else wrong, model=model, reasoning_content="Let me think.")

    endpoint.reply = reply
    cases = [
        case | {"reference": wrong if n % 2 else right, "opponent": wrong} for n, case in enumerate(rows(8, False))
    ]
    graders = {
        "correct": {"kind": "exact"},
        "inside": {"kind": "contains"},
        "loose": {"kind": "exact", "normalize": True},
        "rubric": endpoint.judge("{{ output }}", model="rubric", criteria={"polite": "Polite.", "agrees": "Agrees."}),
        "wins": endpoint.judge("{{ output_a }} | {{ output_b }}", model="wins", kind="pairwise", against="opponent"),
    }
    metrics = {
        **{kind: {"kind": kind, "of": "correct", "k": 2} for kind in ("pass_at_k", "pass_all_k")},
        **{kind: {"kind": kind, "of": "correct", "average": "macro"} for kind in ("precision", "recall", "f1")},
        **{kind: {"kind": kind} for kind in ("bleu", "chrf")},
        "panel": {"kind": "majority", "of": ["correct", "inside", "loose"]},
        "slow": {"kind": "quantile", "of": "seconds", "q": 0.5},
        "spend": {"kind": "mean", "of": "cost"},
    }
    systems = {name: endpoint.system(model=name, price={"input": 100, "output": 500}) for name in ("first", "second")}
    write_suite(repo, "measured", cases, systems, graders=graders, metrics=metrics, runner={"repeats": 2})
    repo.json("freeze", "measured", *WHY)
    repo.run("--system", "second", suite="measured", system="first")
    repo.json("bless", "measured/first", *WHY)
    repo.json("release", "measured/second", "--name", "first", "--reject", *WHY)


def further_draws(repo, endpoint):
    """A baseline of three draws with its outputs, and a candidate that needs more than one draw to pass."""
    asked = Counter()

    def reply(call):
        """Each draw gets another tenth of the cases wrong."""
        asked[key := (call.body["model"], call.prompt)] += 1
        return "yes" if (int(call.prompt.split()[-1]) + asked[key] + 5 * (key[0] == "second")) % 10 else "no"

    endpoint.reply = reply
    systems = {name: endpoint.system(model=name) for name in ("first", "second")}
    write_suite(repo, "drawn", rows(40, False), systems, gate={"claim": "suite", "margin": 0.15})
    repo.json("freeze", "drawn", *WHY)
    repo.json("bless", repo.run(suite="drawn", system="first")["run"], "--draws", 3, "--with-outputs", "--yes", *WHY)
    gate = repo.run("--gate", suite="drawn", system="second")["gate"]
    assert gate["verdict"] == "pass" and gate["draws"] > 1, gate
    repo.json("release", "drawn/second", "--name", "first", "--by", "lead")


def carried_baseline(repo, name, *, has_store):
    """The baseline's system is rewritten, and then one input is edited and two cases are added."""
    cases, systems = rows(22, False), {"app": {"kind": "python", "call": "app.py:answer"}}
    repo.write(f"../{name}/said.txt", "yes")
    repo.write(f"../{name}/app.py", READING + "    return 'no' if text.endswith('3') else said\n")
    write_suite(repo, name, cases[:20], systems)
    repo.json("freeze", name, *WHY)
    repo.json("bless", repo.run(suite=name, system="app")["run"], *WHY)
    repo.write(f"../{name}/app.py", READING + "    return {'text': said, 'usage': {'cost': 0.01}}\n")
    cases[0]["input"] = "Eine andere Frage"
    write_suite(repo, name, cases, systems)
    repo.json("freeze", name, *WHY)
    repo.json("approve", f"{name}@1.1.0", "--by", "reviewer")
    store = repo.root / ".eval-pipeline"
    with tempfile.TemporaryDirectory() as aside:
        if not has_store:
            shutil.move(store, aside)
        assert repo.json("activate", f"{name}@1.1.0", "--by", "lead", "--yes")["baseline"] == "carried"
        if not has_store:
            shutil.copytree(Path(aside, store.name), store, dirs_exist_ok=True)
    repo.run(suite=name, system="app")


def conversations(repo, endpoint):
    """One customer of four keeps the order's number back, so that order is not cancelled."""
    endpoint.reply = shop.both
    repo.write("../talks/shop.py", shop.TOOLS)
    user = {"model": "customer", "base_url": endpoint.url, "prompt": shop.PROMPT}
    settings = {
        "environment": {"user": user, "tools": "shop.py:Shop"},
        "graders": {"solved": {"kind": "contains", "select": "state"}},
        "metrics": {"turns": {"kind": "mean", "of": "turns"}},
    }
    write_suite(repo, "talks", shop.shop_cases(4, shy=1), {"agent": endpoint.system()}, **settings)
    repo.json("freeze", "talks", *WHY)
    repo.json("bless", repo.run(suite="talks", system="agent")["run"], *WHY)


def case_files(repo, endpoint):
    """Version 1.0.0 has its two pictures in git, and the next has them and a third in the store."""
    endpoint.reply = lambda call: "yes"
    cases = [case | {"picture": f"{case['id']}.png"} for case in rows(3, corrected=True)]
    columns = {"file": "cases.jsonl", "input": ["input", "picture"], "files": ["picture"]}
    for count, place in ((2, "git"), (3, "store")):
        write_suite(repo, "pictures", cases[:count], {"seeing": endpoint.system()}, cases=columns, keep_cases=place)
        for case in cases[:count]:
            (repo.root / "datasets/pictures" / case["picture"]).write_bytes(b"\x89PNG\r\n" + case["id"].encode())
        version = repo.json("freeze", "pictures", *WHY)["version"]
        repo.run(suite=f"pictures@{version}", system="seeing")


def pack(repo, path):
    """Zip all but git's own files, caches and locks."""
    with zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED) as archive:
        for file, content in sorted(repo.files().items()):
            name = file.relative_to(repo.root)
            is_gits = name.parts[0] == ".git" and name.parts[1] != "eval-pipeline"
            if not is_gits and not {"__pycache__", "locks"} & set(name.parts):
                assert not MACHINE_PATH.search(contents(file)), name
                archive.writestr(name.as_posix(), content)


def pinned(value):
    if isinstance(value, dict):
        return {key: pinned(part) for key, part in value.items() if key not in UNPINNED}
    return list(map(pinned, value)) if isinstance(value, list) else value


def write(name, checkout=Written.checkout, into=HERE):
    with tempfile.TemporaryDirectory() as folder, closing(Endpoint()) as endpoint:
        endpoint.reply = matching_judge
        repo = Written(Path(folder))
        repo.checkout = Path(checkout).resolve()
        subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
        story(repo, endpoint)
        more_suites(repo)
        carried_baseline(repo, "carried", has_store=True)
        carried_baseline(repo, "cloned", has_store=False)
        for part in (every_metric, further_draws, conversations, case_files):
            part(repo, endpoint)
        assert repo.json("verify")["ok"]
        pack(repo, into / f"{name}.zip")
        answers = []
        for command in QUESTIONS + MORE_QUESTIONS + NEWER_QUESTIONS:
            status, printed = repo.ask(*command)
            answers.append(
                {"command": command, "status": status, "printed": printed if command[0] == "sql" else pinned(printed)}
            )
    (into / f"{name}.json").write_text("[\n" + ",\n".join(map(json.dumps, answers)) + "\n]\n")


if __name__ == "__main__":
    write(*sys.argv[1:])
