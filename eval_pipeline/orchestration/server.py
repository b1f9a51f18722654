"""`ui`: Dagster's webserver and daemon on loopback, stopped together."""

import importlib.metadata
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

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
        [*_script("dagster-webserver"), "--host", HOST, "--port", str(port), *_LOCATION],
        [*_script("dagster-daemon"), "run", *_LOCATION],
    ]
    with _stop_requests() as asked, log.open("wb") as output, ExitStack() as stack:
        processes: list[subprocess.Popen[bytes]] = []
        stack.callback(_stop, processes)
        for command in commands:
            processes.append(
                subprocess.Popen(
                    command,
                    cwd=folder,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
            )
        announced = False
        while not asked:
            if any(process.poll() is not None for process in processes):
                raise UnfinishedError(f"Dagster stopped by itself. See {shown(log)}.")
            if not announced and (announced := _listening(port)):
                announce(f"http://{HOST}:{port}/asset-groups")
            time.sleep(0.2)


def _script(name: str) -> list[str]:
    """One of Dagster's commands, in this interpreter: under pipx or an inactive venv it is not on the path."""
    (entry,) = importlib.metadata.entry_points(group="console_scripts", name=name)
    return [sys.executable, "-c", f"import {entry.module} as script; script.{entry.attr}()"]


@contextmanager
def _stop_requests() -> Iterator[list[int]]:
    """Signals are only noted, so that neither a second Ctrl-C nor a closed terminal leaves a server behind."""
    asked: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    before = {number: signal.signal(number, lambda received, _: asked.append(received)) for number in numbers}
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _stop(processes: list[subprocess.Popen[bytes]]) -> None:
    """Ask first; then end whatever is left of each process group, such as its code server."""
    for process in processes:
        process.send_signal(signal.SIGINT)
    for process in processes:
        with suppress(subprocess.TimeoutExpired):
            process.wait(15)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
