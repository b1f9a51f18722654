"""A real Chromium, which asks nothing of the network by itself."""

import shutil
from contextlib import closing, contextmanager

import pytest

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-pings"]


@contextmanager
def chromium():
    """The headless shell, where it is installed, is the same engine without a window to draw around each page."""
    if not (program := shutil.which("chromium-headless-shell") or shutil.which("chromium")):
        pytest.skip("needs chromium")
    with (
        pytest.importorskip("playwright.sync_api").sync_playwright() as driver,
        closing(driver.chromium.launch(executable_path=program, args=QUIET)) as browser,
    ):
        yield browser
