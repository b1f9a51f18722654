"""The package as users get it, from a wheel or a git URL. Only its dependencies are borrowed from this environment."""

import os
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support.pages import blocks, text_of
from tests.support.repo import FAST_STARTUP, ROOT

pytestmark = pytest.mark.skipif(not (shutil.which("git") and (ROOT / ".git").exists()), reason="needs a git checkout")
PIP = (sys.executable, "-m", "pip")


def call(*command, cwd):
    # Neither a path to the checkout, nor the repository of a git hook that runs the tests.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")} | FAST_STARTUP
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def clone(tmp_path):
    """The working tree, less what git ignores, as a repository of its own."""
    folder = tmp_path / "clone"
    for name in call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    settings = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for arguments in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "The working tree"]):
        call("git", *settings, *arguments, cwd=folder)
    return folder


def install(package, home, *options):
    """The content of each file that it installs, but for bytecode and pip's notes on where the package came from."""
    shutil.rmtree(home, ignore_errors=True)
    venv.create(home, symlinks=True)
    call(*PIP, "--python", home / "bin/python", "install", "--no-deps", *options, package, cwd=home)
    files = (path for path in home.rglob("*") if path.is_file() and not path.is_symlink() and path.suffix != ".pyc")
    return {path: path.read_bytes() for path in files if path.name not in ("direct_url.json", "RECORD")}


def test_the_demo_runs_from_an_install_which_is_the_same_from_a_wheel_and_from_git(clone, tmp_path):
    home, empty = tmp_path / "venv", tmp_path / "empty"
    python = home / "bin" / "python"
    empty.mkdir()
    call(*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, clone, cwd=empty)
    (wheel,) = tmp_path.glob("*.whl")
    assert install(f"git+{clone.as_uri()}", home, "--no-compile") == install(wheel, home)
    shutil.rmtree(clone)
    # A folder added this way has its own .pth files ignored, so the checkout's editable install stays out of reach.
    (packages,) = home.glob("lib/python*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))

    where = "from eval_pipeline.demo import examples as e; print(e.__file__); print(e.shipped_suite('shop-agent'))"
    code, example = map(Path, call(python, "-c", where, cwd=empty).splitlines())
    assert code.is_relative_to(packages) and example.is_relative_to(packages)
    assert (packages / "eval_pipeline/core/graders/kinds/judge/starters/correctness.md").is_file()

    printed = call(home / "bin" / "eval-pipeline", "demo", cwd=empty)
    for excerpt in blocks(text_of("README.md"), "text")[0].split("…\n"):
        assert excerpt in printed
    assert (empty / "eval-pipeline-demo/datasets/support-triage/v2.1.0/manifest.json").is_file()
    call(home / "bin" / "eval-pipeline", "report", "support-triage", cwd=empty / "eval-pipeline-demo")
    assert "<svg" in (empty / "eval-pipeline-demo/support-triage.html").read_text()
