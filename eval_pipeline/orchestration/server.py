"""`ui`: Dagster's webserver and daemon on loopback, stopped together."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from eval_pipeline.api.project import Project
from eval_pipeline.orchestration.definitions import ROOT, add_system_partitions
from eval_pipeline.orchestration.instance import home, open_instance
from eval_pipeline.records.errors import EvalError, UnfinishedError
from eval_pipeline.records.files import shown

HOST = "127.0.0.1"
_LOCATION = ["--module-name", "eval_pipeline.orchestration.location"]


def serve(project: Project, port: int, announce: Callable[[str], None]) -> None:
    """Serve until interrupted."""
    if not project.suite_names():
        raise EvalError(
            f"There is no suite in {shown(project.datasets)}. Start one with `eval-pipeline init`, or try `demo`."
        )
    if _listening(port):
        raise EvalError(f"Port {port} is in use. Choose another with --port.")
    with open_instance(project) as instance:
        add_system_partitions(project, instance)
    folder = home(project)
    log = folder / "server.log"
    environment = os.environ | {"DAGSTER_HOME": str(folder), ROOT: str(project.root)}
    commands = [
        ["dagster_webserver", "--host", HOST, "--port", str(port), *_LOCATION],
        ["dagster.daemon", "run", *_LOCATION],
    ]
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        output = stack.enter_context(log.open("wb"))
        processes = []
        for command in commands:
            processes.append(
                subprocess.Popen(
                    [sys.executable, "-m", *command],
                    cwd=folder,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
            )
            stack.callback(_stop, processes[-1])
        while not _listening(port):
            _watch(processes, log)
        announce(f"http://{HOST}:{port}/asset-groups")
        while True:
            _watch(processes, log)


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _watch(processes: list[subprocess.Popen[bytes]], log: Path) -> None:
    time.sleep(0.2)
    if any(process.poll() is not None for process in processes):
        raise UnfinishedError(f"Dagster stopped by itself. See {shown(log)}.")


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Ask first; then end whatever is left of its process group, such as its code server."""
    process.send_signal(signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        process.wait(15)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
