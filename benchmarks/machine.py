"""What the figures were measured on."""

import importlib.metadata
import os
import platform
import re
from pathlib import Path

PACKAGES = (
    *("eval-pipeline", "numpy", "pyarrow", "duckdb", "dagster", "distributed", "aiohttp"),
    *("scipy", "pydantic-evals", "rensa", "datasketch"),
)


def describe() -> str:
    load = f", load {os.getloadavg()[0]:.1f}" if hasattr(os, "getloadavg") else ""
    return (
        f"{_processor()}, {os.cpu_count()} cores{load}, {platform.system()} {platform.machine()}\n"
        f"Python {platform.python_version()}, {', '.join(map(_version, PACKAGES))}"
    )


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return named[1] if named else platform.processor()


def _version(package: str) -> str:
    try:
        return f"{package} {importlib.metadata.version(package)}"
    except importlib.metadata.PackageNotFoundError:
        return f"{package} not installed"
