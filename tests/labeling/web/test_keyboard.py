"""Key presses are neither lost nor misapplied while a save is slow or fails."""

import pytest
from playwright.sync_api import expect

from tests.labeling.web.browser_utils import (
    delay_next_save,
    get_displayed_row,
    get_shortcuts,
    make_setup,
    press_keys,
    wait_until_idle,
)

pytestmark = pytest.mark.slow


def test_class_key_before_input_delay_or_on_repeat_is_ignored(open_page):
    session, page = open_page()
    first = get_displayed_row(page)
    with delay_next_save(page):
        page.keyboard.type("11s")
    assert session.labels == {first: "billing"} and not session.store.query_statuses
    # The second key comes just after the next row, on any machine.
    page.evaluate("""() => new MutationObserver((_, observer) => {
        observer.disconnect();
        setTimeout(() => document.body.dispatchEvent(
            new KeyboardEvent("keydown", { key: "2", bubbles: true })));
    }).observe(document.querySelector("#row"), { childList: true })""")
    press_keys(page, "2")
    expect(page.locator("#notice")).to_contain_text("too soon")
    assert list(session.labels.values()) == ["billing", "delivery"]
    page.keyboard.down("3")
    wait_until_idle(page)
    page.keyboard.down("3")  # The key is still down, so this is an auto-repeat.
    wait_until_idle(page)
    assert len(session.labels) == 3


def test_keys_during_slow_save_are_applied_in_order(open_page):
    session, page = open_page(codebook=["billing", "refund", "sum unsure"])
    first = get_displayed_row(page)
    with delay_next_save(page):
        page.keyboard.type("1u")
    assert get_displayed_row(page) == first and not session.labels
    with delay_next_save(page):
        page.keyboard.type("1/unsure\n")
    expect(page.locator("#class-name")).to_have_value("unsure")
    assert session.labels == {first: "billing"}
    press_keys(page, "Enter")
    assert list(session.labels.values()) == ["billing", "sum unsure"]


def test_failed_save_keeps_the_row_and_drops_the_queued_undo(open_page):
    session, page = open_page(setup=make_setup(1))
    row = get_displayed_row(page)
    with delay_next_save(page, fails=True):
        page.keyboard.type("1u")
    expect(page.locator("#error")).to_contain_text("Not saved. Disk full. The keys that you")
    assert get_displayed_row(page) == row and len(session.labels) == 1
    press_keys(page, "2")
    assert session.labels[row] == "delivery" and page.locator("#error").is_hidden()


@pytest.mark.parametrize("names", [["Y", "N"], ["S", "M", "L"]])
def test_one_letter_class_takes_its_key_and_the_command_uses_a_symbol(open_page, names):
    session, page = open_page(codebook=names)
    press_keys(page, *(name.lower() for name in names), ".")
    assert list(session.labels.values()) == names and len(session.store.query_statuses) == 1
    page.keyboard.type("+maybe")
    press_keys(page, "Enter")
    assert list(session.labels.values())[-1] == "maybe"
    assert page.locator("#skip kbd").text_content() == ("." if "S" in names else "s")


def test_opened_row_is_visible_and_only_its_current_class_confirms_it(open_page):
    session, page = open_page(setup=make_setup(70))
    row, old_label = list(session.labels.items())[-2]
    keys = get_shortcuts(page)
    new_label = next(name for name in keys if name != old_label)
    for key in ("e", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    wait_until_idle(page)
    expect(page.locator("#question")).to_be_in_viewport(ratio=1)
    assert get_displayed_row(page) == row
    press_keys(page, keys[new_label])
    assert (session.labels[row], session.store.labels[row].is_confirmed) == (new_label, False)
    press_keys(page, "u")
    expect(page.locator("#notice")).to_have_text(
        f"Undone: line {row + 2} changed from {old_label} to {new_label}."
    )
    press_keys(page, "Enter", keys[old_label])
    assert session.store.labels[row].is_confirmed


def test_picker_reports_no_match_and_supports_arrow_keys(open_page):
    session, page = open_page(codebook=["apple", "apricot", "pineapple"])
    page.keyboard.type("/xyz")
    expect(page.locator("#matches")).to_contain_text("No class matches")
    press_keys(page, "Enter", "Escape")
    assert not session.labels
    page.keyboard.type("/ap")
    press_keys(page, "ArrowDown", "Enter")
    assert list(session.labels.values()) == ["apricot"]


def test_second_tab_labeling_the_same_row_gets_a_conflict_and_loses_no_label(open_page):
    session, first = open_page()
    second = first.context.new_page()
    second.goto(first.url)
    wait_until_idle(second)
    press_keys(first, "3")
    press_keys(second, "1")
    expect(second.locator("#error")).to_contain_text("was labelled 'login' in the meantime")
    assert get_displayed_row(second) == get_displayed_row(first)
    press_keys(second, "1")
    expect(first.locator("#notice")).to_contain_text("labelled billing")
    assert list(session.labels.values()) == ["login", "billing"]
