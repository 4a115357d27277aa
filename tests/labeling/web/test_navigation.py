"""The browser's history, and double clicks."""

import pytest
from playwright.sync_api import expect

from tests.labeling.web.browser_utils import (
    get_displayed_row,
    make_setup,
    press_keys,
    wait_until_idle,
)

pytestmark = pytest.mark.slow


def test_back_button_after_changing_views_restores_each_previous_view(open_page):
    session, page = open_page()
    next_row = get_displayed_row(page)
    press_keys(page, "c")
    page.get_by_role("button", name="Find rows").click()
    page.locator(".list-row button").nth(5).click()
    expect(page.locator("#back")).to_be_visible()
    opened_row = get_displayed_row(page)

    page.go_back()
    expect(page.locator("#view-rows")).to_be_visible()
    wait_until_idle(page)
    page.go_forward()
    expect(page.locator("#back")).to_be_visible()
    assert get_displayed_row(page) == opened_row != next_row

    page.go_back()
    page.go_back()
    expect(page.locator("#class-lines")).to_be_focused()
    page.get_by_role("button", name="Edit billing").click()
    page.go_back()
    expect(page.locator("#class-editor")).to_be_hidden()
    wait_until_idle(page)
    press_keys(page, "1")
    assert session.labels == {next_row: "billing"}


def test_double_click_on_a_button_makes_one_edit(open_page):
    session, page = open_page(setup=make_setup(3))
    page.locator("#undo").dblclick()
    wait_until_idle(page)
    assert len(session.labels) == 2
    page.locator("#undo").click()
    wait_until_idle(page)
    assert len(session.labels) == 1

    # The second click of a slow double click comes after the next row's input delay.
    page.locator("#class-0").hover()
    for click_count in (1, 2):
        page.mouse.down(click_count=click_count)
        page.mouse.up(click_count=click_count)
        wait_until_idle(page)
    assert len(session.labels) == 2
