"""A provider is one new file and one line, added here to a copy of the package."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from aiohttp import web

from tests.support.endpoint import echo_cases, error
from tests.support.forking import commands_of_copy
from tests.support.repo import ROOT, row

KEY = "acme-key-0123456789"
PRINT_POOLS = """
from eval_pipeline.core.project.project import Project
from eval_pipeline.orchestration.definitions import definitions
print(*{asset.op.pool for asset in definitions(Project.find(None)).assets if "grader_run" in asset.key.path[-1]})
"""


@pytest.fixture
def folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("package")
    core = shutil.copytree(ROOT / "eval_pipeline", folder / "eval_pipeline") / "core"
    shutil.copy(ROOT / "tests/support/acme_provider.py", core / "calls/providers/acme.py")
    registry = core / "contracts/endpoints.py"
    registry.write_text(registry.read_text().replace("ProviderName = Literal[", 'ProviderName = Literal["acme", '))
    monkeypatch.setenv("ACME_API_KEY", KEY)
    return folder


@pytest.fixture
def command(repo, folder):
    with commands_of_copy(repo, folder) as run:
        yield run


def acme(call):
    """The model `writer` echoes its prompt, but is cut off on the last case. The model `judge` tests for equality."""
    engine, prompt = call.body["engine"], call.body["turns"][-1]
    if engine == "judge":
        reference, output = prompt.split(" | ")
        said = json.dumps({"reason": "compared", "score": int(reference == output)})
        return web.json_response({"engine": "judge-1", "said": said, "used": [100, 20], "ended": "done"})
    said, ended = ("", "out_of_room") if prompt == "q3" else (prompt, "done")
    return web.json_response({"engine": "writer-1", "said": said, "used": [7, 3], "ended": ended})


def test_a_new_provider_is_a_system_and_a_judge_with_a_schema_token_counts_and_a_pool(repo, endpoint, folder, command):
    def pool():
        program, environment = [sys.executable, "-c", PRINT_POOLS], os.environ | {"PYTHONPATH": str(folder)}
        return subprocess.check_output(program, cwd=repo.root, env=environment, text=True).strip()

    schemas = {name: command("schema", name)["schemas"][name] for name in ("systems", "suite")}
    assert schemas["systems"]["definitions"]["AcmeSystem"]["properties"]["kind"] == {"enum": ["acme"]}
    assert "acme" in schemas["suite"]["definitions"]["Judge"]["properties"]["api"]["enum"]

    endpoint.reply, price = acme, {"input": 1000, "output": 10_000}
    repo.draft(echo_cases(4, wrong=1), graders={"judged": endpoint.judge(api="acme", model="judge", price=price)})
    repo.write("systems.yaml", {"s": endpoint.system(kind="acme", model="writer", price=price)})
    command("freeze", "qa", "--reason", "a test", "--by", "author")
    run = command("run", "qa", "--system", "s")
    assert (row(run)["estimate"], row(run)["system_error"]) == (0.5, 1)
    assert (run["calls"]["system"], run["calls"]["judge"]) == (4, 3)
    assert (run["served_models"], run["judge_models"]) == (["writer-1"], {"judged": ["judge-1"]})
    assert (run["usage"]["input_tokens"], run["usage"]["output_tokens"]) == (4 * 7 + 3 * 100, 4 * 3 + 3 * 20)
    assert run["usage"]["cost"] == pytest.approx(0.328 + 0.72)
    assert {(call.path, call.headers["x-acme-key"]) for call in endpoint.calls} == {("/v1/generate", KEY)}

    endpoint.reply = lambda call: error(400, "wallet_empty")
    assert "the quota is spent" in json.dumps(command("run", "qa", "--system", "s", status=4))

    # Loading the definitions makes no call. The pool is the first system's, or else the first judge's.
    repo.write("systems.yaml", {"s": {"kind": "acme", "model": "writer"}})
    assert pool() == "endpoint_acme"
    repo.record(s={"c00000": "q0"})
    assert pool() == "endpoint_127_0_0_1_" + endpoint.url.split(":")[-1].removesuffix("/v1")
