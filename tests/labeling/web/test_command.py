"""End-to-end tests of the `review` command in a subprocess."""

import http.client
import os
import signal
import subprocess
import sys
import time
from urllib.parse import urlsplit

import openpyxl
import pytest
from playwright.sync_api import expect

from tests.labeling.web.browser_utils import (
    find_executable,
    get_displayed_row,
    get_shortcuts,
    press_keys,
    wait_until_idle,
)
from tests.sample_files import make_customers

pytestmark = pytest.mark.slow
MARKUP = "<img src=x onerror=alert(1)>"
FRAME, Y_TRUE = make_customers(150, 0, ("no", MARKUP))
FRAME = FRAME.assign(city=FRAME["city"] + "<script>alert(2)</script>")
# The command refits at a low priority. Beside other tests, that leaves it a tenth of a core.
COMMAND_AT_FULL_PRIORITY = (
    "import os, runpy; os.nice = lambda _: 0; runpy.run_module('comet_torch', run_name='__main__')"
)


@pytest.fixture
def start_review(tmp_path):
    processes = []

    def start_review(name):
        command = [sys.executable, "-c", COMMAND_AT_FULL_PRIORITY, "review", name]
        options = ["--target", "churn", "--no-browser", "--report", "r.html"]
        processes.append(
            subprocess.Popen([*command, *options], cwd=tmp_path, stdout=subprocess.PIPE, text=True)
        )
        return processes[-1], processes[-1].stdout.readline().strip()

    yield start_review
    for process in processes:
        process.kill()
        process.communicate()


def label_displayed_row(page):
    row, keys = get_displayed_row(page), get_shortcuts(page)
    if Y_TRUE[row] not in keys:
        page.keyboard.type("n" + Y_TRUE[row])
    press_keys(page, keys.get(Y_TRUE[row], "Enter"))
    return row


def test_review_command_keeps_labels_through_a_kill_an_export_and_libreoffice(
    browser, start_review, tmp_path
):
    FRAME.drop(columns="churn").to_excel(tmp_path / "t.xlsx", index=False)
    original_bytes, (process, address) = (tmp_path / "t.xlsx").read_bytes(), start_review("t.xlsx")
    page, requests, dialogs = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("dialog", lambda dialog: dialogs.append(dialog.dismiss()))
    page.goto(address)
    wait_until_idle(page)
    press_keys(page, "Escape")
    rows = [label_displayed_row(page) for _ in range(9)]
    mislabeled_row = get_displayed_row(page)
    press_keys(page, "1", "u")
    assert get_displayed_row(page) == mislabeled_row
    rows.append(label_displayed_row(page))
    skipped_row = get_displayed_row(page)
    press_keys(page, "s")

    process.kill()
    expect(page.locator("#stopped")).to_be_visible()
    process, address = start_review("t.xlsx")
    page.goto(address)
    expect(page.locator("#count")).to_have_text("10")
    wait_until_idle(page)
    for _ in range(10):
        assert not page.locator("#prediction").count()
        rows.append(label_displayed_row(page))
    expect(page.locator("#progress")).to_contain_text("expected accuracy")
    rows.append(label_displayed_row(page))
    expect(page.locator("#prediction")).to_contain_text("rather than")
    expect(page.locator("#cells")).to_contain_text("<script>alert(2)</script>")
    assert not page.locator("main img, main script").count()

    press_keys(page, "e", "ArrowDown", "Enter")
    assert get_displayed_row(page) == rows[-2]
    page.keyboard.type("nmaybe")
    press_keys(page, "Enter")
    keys = get_shortcuts(page)
    press_keys(page, "f")
    expect(page.locator("#preview")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.locator("#finished")).to_contain_text("t.labeled.xlsx and r.html")
    page.get_by_text("End the command").press("Enter")
    assert process.wait(30) == 0 and "Wrote" in process.stdout.read()
    assert (tmp_path / "t.xlsx").read_bytes() == original_bytes

    # Another user receives only the output, and saves it from a spreadsheet.
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    convert_options = ["--headless", "--convert-to", "xlsx", "--outdir", "mailed", "t.labeled.xlsx"]
    subprocess.run(
        [find_executable("soffice"), profile, *convert_options],
        cwd=tmp_path,
        check=True,
        timeout=120,
    )
    header, *records = openpyxl.load_workbook(tmp_path / "mailed/t.labeled.xlsx").active.values
    user_labels, labels = (
        [record[header.index(name)] for record in records] for name in ("churn", "comet_label")
    )
    expected = {row: Y_TRUE[row] for row in rows} | {rows[-2]: "maybe"}
    assert {row: label for row, label in enumerate(user_labels) if label} == expected
    assert skipped_row not in expected
    assert (labels == Y_TRUE).mean() > 0.75
    page.goto(start_review("mailed/t.labeled.xlsx")[1])
    expect(page.locator("#count")).to_have_text("21")
    expect(page.locator("#progress")).to_contain_text("expected accuracy")
    assert get_shortcuts(page) == keys
    assert not dialogs and all(url.startswith("http://127.0.0.1:") for url in requests)


@pytest.mark.skipif(os.name != "posix", reason="sends Ctrl-C as a signal")
def test_review_command_interrupted_while_writing_leaves_no_files(start_review, tmp_path):
    FRAME.assign(churn=[*Y_TRUE[:40], *[None] * 110]).to_csv(tmp_path / "t.csv", index=False)
    process, address = start_review("t.csv")
    connection = http.client.HTTPConnection(urlsplit(address).netloc)
    headers = {"Content-Type": "application/json"}
    connection.request("POST", f"{urlsplit(address).path}write", '{"accuracy": ""}', headers)
    while not (tmp_path / ".t.labeled.csv.lock").exists():
        assert process.poll() is None
        time.sleep(0.002)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]
