"""Words and two-key shortcuts that are typed outside a text box."""

import pytest
from playwright.sync_api import expect

from comet_torch.preprocessing.codebook import CodebookEntry
from tests.labeling.web.browser_utils import (
    MANY_CLASSES,
    delay_next_save,
    get_shortcuts,
    make_setup,
    press_keys,
    wait_until_idle,
)

pytestmark = pytest.mark.slow
SLOW_TYPING_MS = 1100  # Longer than every timeout in key-sequences.js.


def assert_word_is_searched(session, page, word, delay=0):
    version = session.version
    page.keyboard.type(word, delay=delay)
    wait_until_idle(page)
    expect(page.locator("#class-name")).to_have_value(word)
    assert session.version == version
    assert "not used" not in page.locator("#notice").inner_text()
    page.keyboard.press("Escape")


def test_typed_word_with_26_classes_is_searched_at_any_speed(open_page):
    session, page = open_page(codebook=MANY_CLASSES)
    for word in ["atm support", "topic a", "llama", "What?"]:
        assert_word_is_searched(session, page, word)
    assert_word_is_searched(session, page, "atm", delay=SLOW_TYPING_MS)
    page.keyboard.type("atm support")
    press_keys(page, "Enter")
    assert list(session.labels.values()) == ["atm support"]


def test_typed_word_starting_with_a_shortcut_runs_nothing(open_page):
    def add_classes(session):
        # Version 0.3.0 stored shortcuts of one or two letters.
        stored = [CodebookEntry("atm", shortcut="a"), CodebookEntry("other", shortcut="ja")]
        session.add_classes(
            [CodebookEntry("2fa"), CodebookEntry("support"), CodebookEntry("Y"), *stored]
        )
        session.annotate_row(session.get_question().row, "atm")

    session, page = open_page(codebook=None, setup=add_classes)
    assert list(get_shortcuts(page).values()) == ["1", "2", "y", "a", "ja"]
    for word in ["support", "unsure", "uuid", "yes", "e-mail", "guess", "atm", "jam", "2fa"]:
        assert_word_is_searched(session, page, word)
    press_keys(page, "y", "a", "2")
    assert list(session.labels.values()) == ["atm", "Y", "atm", "support"]


def test_typed_class_name_starting_with_n_adds_no_class(open_page):
    session, page = open_page(codebook=["no", "neutral", "yes"])
    for text in ["neutral", "no", "nother"]:
        page.keyboard.type(text)
        press_keys(page, "Enter")
    assert list(session.labels.values()) == ["neutral", "no", "other"]


def test_notice_after_double_press_names_the_saved_and_the_rejected_key(open_page):
    _, page = open_page()
    with delay_next_save(page):
        page.keyboard.type("12")
    expect(page.locator("#notice")).to_contain_text("labelled billing. The last key or click came")
    press_keys(page, "7")
    expect(page.locator("#notice")).to_contain_text("labelled billing. No class has the key 7.")


def test_two_key_shortcut_when_interrupted_gives_that_class_or_nothing(open_page):
    session, page = open_page(codebook=MANY_CLASSES)
    names = {keys: name for name, keys in get_shortcuts(page).items()}
    page.keyboard.type("jj1")
    wait_until_idle(page)
    press_keys(page, "j", "Shift", "ArrowDown", "1")
    expected = [names["j1"]] * 2
    assert list(session.labels.values()) == expected

    press_keys(page, "j", "Backspace")
    assert list(session.labels.values()) == expected

    with delay_next_save(page):
        page.keyboard.type("2j")
    expect(page.locator("#notice")).to_contain_text("j… Now press the class's second key.")
    press_keys(page, "1")
    assert list(session.labels.values()) == [*expected, names["2"]]
    expect(page.locator("#notice")).to_contain_text("too soon")


def test_view_with_text_box_receives_the_following_letters(open_page):
    session, page = open_page(setup=make_setup(1))
    page.route("**/{classes,rows,preview}*", lambda route: None)  # These views never load.
    for key, selector in [
        ("c", "#class-lines"),
        ("r", "#query"),
        ("f", "#accuracy"),
        ("n", "#class-name"),
    ]:
        page.keyboard.type(f"{key}unsure")
        expect(page.locator(selector)).to_be_focused()
        expect(page.locator(selector)).to_have_value("unsure")
        page.keyboard.press("Escape")
    assert len(session.labels) == 1


def test_typed_word_with_selected_rows_becomes_their_class(open_page):
    session, page = open_page()
    press_keys(page, "r", "ArrowDown", " ")
    page.keyboard.type("refund")
    press_keys(page, "Enter")
    assert session.labels == {0: "refund"}


@pytest.mark.parametrize("blocked_path", ["/main.js", "/row"])
def test_first_view_before_loading_receives_typed_class_names(open_page, blocked_path):
    _, page = open_page(codebook=None)
    page.route(lambda url: blocked_path in url, lambda route: None)
    page.reload(wait_until="commit")
    expect(page.locator("#class-lines")).to_be_focused()
    page.keyboard.type("refund")
    expect(page.locator("#class-lines")).to_have_value("refund")
