"""Write a suite for each step that the changelog asks of a user of 0.2.0, with that release's code.

python -m tests.stored.write_upgrade CHECKOUT
"""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.stored.write import HERE, READING, WHY, Written, pack, rows, write_suite
from tests.support.endpoint import Endpoint, message
from tests.support.logs import INSPECT

CASES = rows(10, corrected=False)
APP = {"s": {"kind": "python", "call": "app.py:answer"}}
RECORDED = {"s": {"kind": "recorded", "file": "outputs.jsonl"}}
PYTHON_GRADER = {"correct": {"kind": "python", "call": "grader.py:grade"}}
COUNTING = "def answer(text):\n    return {'text': 'yes', 'usage': {'input_tokens': 5, 'output_tokens': 1}}\n"


def outputs(last="yes"):
    """Right, but for the last."""
    return [{"id": case["id"], "output": last if case is CASES[-1] else "yes"} for case in CASES]


def as_anthropic(call):
    return message('{"reason": "as stated", "score": 1}' if call.body["model"] == "j" else "yes")


def story(repo, endpoint):
    def bless(name, systems=RECORDED, examples=CASES, files=None, **settings):
        for file, content in ({"outputs.jsonl": outputs()} | (files or {})).items():
            repo.write(f"../{name}/{file}", content)
        write_suite(repo, name, examples, systems, **settings)
        repo.json("freeze", name, *WHY)
        repo.json("bless", repo.run(suite=name)["run"], *WHY)

    bless("reading", APP, files={"app.py": READING + "    return said\n", "said.txt": "yes"})
    grader = "def grade(case, output):\n    return output['text'] == case.reference\n"
    bless("usage", APP, files={"app.py": COUNTING, "grader.py": grader}, graders=PYTHON_GRADER)
    grader = "import os\n\ndef grade(case, output):\n    return output == open(os.environ['ANSWER_FILE']).read()\n"
    os.environ["ANSWER_FILE"] = str(repo.root / "datasets/opening/key.txt")
    bless("opening", files={"key.txt": "yes", "grader.py": grader}, graders=PYTHON_GRADER)
    bless("nulls", files={"outputs.jsonl": outputs(None)})
    bless("quick", gate={"quick": {"limit": 100}})
    bless("claude", {"s": endpoint.system(kind="anthropic")}, graders={"judged": endpoint.judge(api="anthropic")})
    spelled = [case | {"language": "EN" if case is CASES[0] else "en"} for case in CASES]
    bless("spelled", examples=spelled, slices={"language": {"by": "language"}})
    bless("objects", examples=[case | {"reference": {"text": "yes"}} for case in CASES])

    bless("weights", files={"outputs.jsonl": outputs("no")})
    weighted = [case | {"weight": 11 if case is CASES[-1] else 1} for case in CASES]
    write_suite(repo, "weights", weighted, RECORDED, weights={"column": "weight"})
    version = repo.json("freeze", "weights", "--class", "redesign", *WHY)["version"]
    repo.json("bridge", "weights@1.0.0", f"weights@{version}", "--anchor", "s")

    log = Path(shutil.copy(INSPECT / "reducers.eval", repo.root))
    repo.json("bless", repo.json("import", log.name, "--suite", "reduced", "--by", "author")["rows"][0]["run"], *WHY)
    log.unlink()


def write(checkout):
    with tempfile.TemporaryDirectory() as folder, closing(Endpoint()) as endpoint:
        endpoint.reply = as_anthropic
        repo = Written(Path(folder))
        repo.checkout = Path(checkout).resolve()
        subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
        story(repo, endpoint)
        assert repo.json("verify")["ok"]
        pack(repo, HERE / "upgrade/0.2.0.zip")


if __name__ == "__main__":
    write(*sys.argv[1:])
