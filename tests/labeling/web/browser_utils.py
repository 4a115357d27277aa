"""Serve the review page for a small table from this process, and drive it with Playwright."""

import os
import shutil
import socket
import threading
from contextlib import contextmanager
from queue import SimpleQueue
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect

from comet_torch import LabelOptions
from comet_torch.labeling.session import open_session
from comet_torch.labeling.web.server import serve_review_page
from tests.fake_model import run_refit
from tests.texts import make_messages

X, Y_TRUE = make_messages(120)
MANY_CLASSES = [
    "atm support",
    "neutral",
    *(f"topic {letter}" for letter in "abcdefghijklmnopqrstuvwx"),
]
INPUT_DELAY_MS = 320  # The page ignores a label for 300 ms after it shows a row.
PHONE_CONTEXT = {"viewport": {"width": 400, "height": 760}, "has_touch": True, "is_mobile": True}
expect.set_options(timeout=30_000)


def find_executable(*names):
    """Return the path of the first of `names` on the PATH. Without one, skip, or fail in CI."""
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not on the PATH")
    return path


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serve_table(path, port=0, **options):
    """Serve the file at `path` from a thread, and yield the session and the page's URL."""
    urls = SimpleQueue()
    with open_session(path, "topic", LabelOptions(embeddings=None, **options)) as session:
        thread = threading.Thread(target=serve_review_page, args=[session, port, False, urls.put])
        thread.start()
        url = urls.get(timeout=30)
        try:
            yield session, url
        finally:
            if thread.is_alive():
                urlopen(Request(f"{url}stop", b"")).close()
            thread.join()


def wait_until_idle(page):
    """Wait until no save is pending, and the page accepts input for the displayed row."""
    page.wait_for_selector("main[aria-busy=false]")
    page.wait_for_timeout(INPUT_DELAY_MS)


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        wait_until_idle(page)


def get_displayed_row(page):
    return int(page.locator("#question").get_attribute("data-row"))


def get_shortcuts(page):
    """Return each class button's shortcut, by class name."""
    return {
        button.locator("bdi").inner_text(): button.locator("kbd").text_content()
        for button in page.locator("#class-buttons button").all()
    }


@contextmanager
def delay_next_save(page, fails=False):
    """Keep the next annotation request pending until the block ends, and then send or fail it."""
    routes = []
    page.route("**/annotation", lambda route: routes.append(route), times=1)
    yield
    while not routes:
        page.wait_for_timeout(10)
    if fails:
        routes[0].fulfill(status=400, json={"error": "Disk full."})
    else:
        routes[0].continue_()
    wait_until_idle(page)


def annotate_next_rows(session, row_count, y_true=Y_TRUE):
    """Give their true labels to the next `row_count` rows that `session` asks for."""
    for _ in range(row_count):
        row_index = session.get_question().row
        session.annotate_row(row_index, y_true[row_index])


def make_setup(row_count, y_true=Y_TRUE, refit=False):
    """Return a `setup` for `open_page` that labels `row_count` rows, and optionally fits."""

    def set_up_session(session):
        annotate_next_rows(session, row_count, y_true)
        if refit:
            run_refit(session)

    return set_up_session
