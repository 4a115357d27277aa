"""The page while its files are saved by another program."""

import pytest
from playwright.sync_api import expect

from tests.annotations.user_actions import edit_table, finish_session
from tests.labeling.web.browser_utils import (
    X,
    annotate_next_rows,
    get_displayed_row,
    get_shortcuts,
    press_keys,
    wait_until_idle,
)
from tests.sample_files import read_text_frame, set_csv_cells

pytestmark = pytest.mark.slow


def test_page_conflict_saved_into_output_is_shown_and_choice_allows_finish(open_page, tmp_path):
    def write_output(session):
        annotate_next_rows(session, 4)
        finish_session(session)

    _, page = open_page(setup=write_output)
    output, row, keys = tmp_path / "t.labeled.csv", get_displayed_row(page), get_shortcuts(page)
    press_keys(page, keys["billing"])
    set_csv_cells(output, "topic", row, "login")
    expect(page.locator("#question")).to_contain_text("'login' in t.labeled.csv")
    expect(page.locator("#notice")).to_contain_text("A file was saved")
    wait_until_idle(page)
    press_keys(page, keys["billing"], "f")
    expect(page.locator("#preview")).to_be_visible()
    page.locator("#write").click()
    expect(page.locator("#finished")).to_be_visible()
    assert read_text_frame(output)["topic"][row] == "billing"


def test_page_stale_tab_after_sort_labels_the_rows_that_it_shows(open_page, tmp_path):
    session, page = open_page()
    row, keys = get_displayed_row(page), get_shortcuts(page)
    page.route("**/progress?*", lambda route: route.fulfill(json={}))  # The tab gets no updates.
    wait_until_idle(page)
    edit_table(tmp_path / "t.csv", lambda cells: cells[::-1])
    press_keys(page, keys["login"], "r")
    page.locator("[data-select]").first.check()
    edit_table(tmp_path / "t.csv", lambda cells: cells[::-1])
    page.locator("#bulk-class").fill("billing")
    page.locator("#relabel").click()
    wait_until_idle(page)
    assert session.labels == {row: "login", len(X) - 1: "billing"}

    page.get_by_role("button", name="Label", exact=True).first.click()
    wait_until_idle(page)
    edit_table(tmp_path / "t.csv", lambda cells: cells.drop(index=get_displayed_row(page)))
    press_keys(page, keys["login"])
    expect(page.locator("#error")).to_contain_text("no longer in it")
    assert len(session.labels) == 2


def test_page_unreadable_input_shows_warning_until_it_is_readable(open_page, tmp_path):
    _, page = open_page()
    content = (tmp_path / "t.csv").read_bytes()
    (tmp_path / "t.csv").write_bytes(b"")
    expect(page.locator("#warnings")).to_contain_text("cannot be read")
    (tmp_path / "t.csv").write_bytes(content)
    expect(page.locator("#warnings")).to_be_hidden()
