"""Fixtures that open the review page in Chromium."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import sync_playwright

from comet_torch.labeling.background import BackgroundTrainer
from tests.labeling.web.browser_utils import X, find_executable, serve_table, wait_until_idle
from tests.texts import CLASS_NAMES


@pytest.fixture(scope="module")
def browser():
    path = find_executable("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def open_page(browser, tmp_path, monkeypatch):
    """A function that serves `frame`, and returns the session and its browser page.

    It calls `setup(session)` before loading the page. The model is fitted only by `run_refit`.
    Any uncaught error in a script fails the test.
    """
    monkeypatch.setattr(BackgroundTrainer, "_run_loop", lambda self: None)
    script_errors, path = [], tmp_path / "t.csv"
    with ExitStack() as stack:

        def open_page(frame=X, codebook=CLASS_NAMES, setup=lambda session: None, **context_options):
            frame.to_csv(path, index=False)
            session, url = stack.enter_context(serve_table(path, codebook=codebook))
            setup(session)
            page = stack.enter_context(browser.new_context(**context_options)).new_page()
            page.on("pageerror", lambda error: script_errors.append(error))
            page.goto(url)
            wait_until_idle(page)
            return session, page

        yield open_page
    assert not script_errors
