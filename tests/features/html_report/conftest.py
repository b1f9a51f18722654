"""One Chromium, with no network, for all the tests of a file."""

import pytest

from tests.support.browser import chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as program:
        tab = program.new_context(offline=True).new_page()
        tab.set_default_timeout(10_000)
        tab.asked, tab.complaints = [], []
        tab.on("request", lambda request: tab.asked.append(request.url))
        tab.on("console", lambda message: tab.complaints.append(message.text))
        tab.on("pageerror", lambda error: tab.complaints.append(str(error)))
        yield tab


@pytest.fixture
def show(browser):
    """Opens a report on a desktop's screen. No page may log an error."""

    def open_report(report):
        browser.set_viewport_size({"width": 1200, "height": 800})
        browser.emulate_media(media="screen", color_scheme="light")
        browser.goto("about:blank")  # a reload would keep the filters
        browser.asked.clear()
        browser.goto(report.path.as_uri())
        return browser

    browser.complaints.clear()
    yield open_report
    assert browser.complaints == []
