"""The Dockerfile's own commands, run without Docker: in a new virtual environment, from the files that it copies."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tomllib
from contextlib import ExitStack

import pytest

from tests.support.pages import blocks, section, text_of
from tests.support.repo import ROOT

PROJECT = tomllib.loads(text_of("pyproject.toml"))
DOCKERFILE = text_of("Dockerfile").replace("\\\n", "")
COPIED = [name for line in re.findall(r"^COPY (?!--from)(.*) \S+$", DOCKERFILE, re.M) for name in line.split()]


def test_the_image_is_given_all_that_the_wheel_holds():
    wheel = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]
    admitted = re.findall(r"^!(.*)$", text_of(".dockerignore"), re.M)
    assert {*wheel["packages"], *wheel["force-include"]} <= set(COPIED) <= set(admitted)


@pytest.mark.skipif(not os.environ.get("EVAL_PIPELINE_TEST_IMAGE"), reason="EVAL_PIPELINE_TEST_IMAGE is not set")
def test_the_images_commands_install_and_start_a_cluster(tmp_path):
    source, home, venv = (tmp_path / name for name in ("source", "home", "venv"))
    source.mkdir()
    home.mkdir()
    for name in COPIED:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    install, _system_packages, check = re.findall(r"^RUN (.*)$", DOCKERFILE.replace("/opt/venv", str(venv)), re.M)
    subprocess.run(install.replace("python", shlex.quote(sys.executable), 1), shell=True, cwd=source, check=True)
    shutil.rmtree(source)

    inside = {"PATH": f"{venv}/bin:/usr/bin:/bin", "HOME": str(home), "VERSION": PROJECT["project"]["version"]}
    default_command = shlex.join(json.loads(re.search(r"^CMD (.*)$", DOCKERFILE, re.M)[1]))
    for command in (check, default_command, "eval-pipeline demo"):
        subprocess.run(command, shell=True, cwd=home, env=inside, check=True)

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address = f"tcp://127.0.0.1:{port}"
    manual = blocks(section("docs/guides/deployment.md", "The image"), "sh")[0].replace("tcp://scheduler:8786", address)
    scheduler, worker, run = re.findall(r'"eval-pipeline:\$version" \\\n\s*(.*)', manual)
    on_loopback = " --host 127.0.0.1 --dashboard-address 127.0.0.1:0"
    with ExitStack() as stack:
        for command in (f"{scheduler} --port {port}", worker):
            server = stack.enter_context(subprocess.Popen(shlex.split(command + on_loopback), cwd=home, env=inside))
            stack.callback(server.terminate)
        ready = f"import distributed; distributed.Client({address!r}, timeout=120).wait_for_workers(1, timeout=120)"
        subprocess.run(["python", "-c", ready], env=inside, check=True)
        inside |= {"EVAL_PIPELINE_DASK": address}
        subprocess.run(shlex.split(run), cwd=home / "eval-pipeline-demo", env=inside, check=True, timeout=120)
