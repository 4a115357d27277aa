"""Wide rows, long texts and many classes on small screens."""

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.fake_model import run_refit
from tests.labeling.web.browser_utils import (
    MANY_CLASSES,
    X,
    make_setup,
    press_keys,
)

pytestmark = pytest.mark.slow
LAPTOP_CONTEXT = {"viewport": {"width": 1366, "height": 680}}
NARROW_CONTEXT = {"viewport": {"width": 420, "height": 800}}
LONG_TEXTS = X.assign(message=(X["message"] + ". ") * 80)
NUMBERS = pd.DataFrame((np.random.default_rng(0).random((len(X), 74)) * 1000).round(3))
WIDE_ROWS = NUMBERS.add_prefix("sensor_")

# Whether each element is not clipped by any scroll box.
_ARE_FULLY_VISIBLE = """(elements) => new Promise((resolve) => {
  const observer = new IntersectionObserver((entries) => {
    resolve(entries.map((entry) => entry.intersectionRatio > 0.99));
  });
  for (const element of elements) observer.observe(element);
})"""
_COUNT_LINES = """(elements) => elements.map((element) =>
  Math.round(element.clientHeight / parseFloat(getComputedStyle(element).lineHeight)))"""


def count_visible(page, selector):
    return sum(page.locator(selector).evaluate_all(_ARE_FULLY_VISIBLE))


def count_text_lines(page):
    return page.locator(".text-cells dd").first.evaluate(
        """(text) => (text.parentElement.getBoundingClientRect().bottom
            - text.getBoundingClientRect().top) / parseFloat(getComputedStyle(text).lineHeight)"""
    )


def get_field_offsets(page):
    return page.locator(".short-cells dt").evaluate_all(
        """(names) => names.map((name) =>
            [name.textContent, name.offsetLeft, name.offsetTop - names[0].offsetTop])"""
    )


def test_wide_row_after_refit_keeps_every_value_whole_and_in_position(open_page):
    y_true = np.where(NUMBERS[40] > 500, "yes", "no")
    session, page = open_page(WIDE_ROWS, ["no", "yes"], make_setup(20, y_true), **LAPTOP_CONTEXT)
    offsets = get_field_offsets(page)
    assert [name for name, *_ in offsets] == list(WIDE_ROWS)
    run_refit(session)
    press_keys(page, "1")
    expect(page.locator(".highlighted", has_text="sensor_40")).to_be_visible()
    assert get_field_offsets(page) == offsets
    assert count_visible(page, ".short-cells dd") == 74
    assert set(page.locator(".short-cells dd").evaluate_all(_COUNT_LINES)) == {1}


@pytest.mark.parametrize(
    "context_options", [LAPTOP_CONTEXT, NARROW_CONTEXT], ids=["laptop", "narrow"]
)
def test_long_text_with_short_fields_scrolls_by_key_and_fields_stay_visible(
    open_page, context_options
):
    frame = LONG_TEXTS.assign(
        subject=X["message"], amount=1234567890.12345, reference="550e8400-e29b-41d4-a716-4466554"
    )
    _, page = open_page(frame, **context_options)
    assert set(page.locator(".short-cells dd").evaluate_all(_COUNT_LINES)) == {1}
    offsets = []
    for key in ["ArrowDown", "PageDown", " ", "End", "PageUp", "Home"]:
        page.keyboard.press(key)
        offsets.append(page.locator(".text-cells > div").first.evaluate("(box) => box.scrollTop"))
        assert count_visible(page, ".short-cells dd, .text-cells dd") == 3
    assert 0 < offsets[0] < offsets[1] < offsets[2] < offsets[3] > offsets[4] > offsets[5] == 0


def test_wide_row_on_narrow_screen_scrolls_to_its_last_value(open_page):
    _, page = open_page(WIDE_ROWS, **NARROW_CONTEXT)
    expect(page.locator(".short-cells dd").last).not_to_be_in_viewport()
    page.keyboard.press("End")
    expect(page.locator(".short-cells dd").last).to_be_in_viewport()


def test_long_text_with_26_classes_gets_the_remaining_height(open_page):
    _, page = open_page(LONG_TEXTS, MANY_CLASSES, **LAPTOP_CONTEXT)
    assert count_visible(page, "#class-buttons button") == 26
    assert count_text_lines(page) >= 12
    page.set_viewport_size(NARROW_CONTEXT["viewport"])
    assert count_text_lines(page) >= 12


def test_short_text_on_narrow_screen_leaves_room_for_26_classes(open_page):
    _, page = open_page(codebook=MANY_CLASSES, **NARROW_CONTEXT)
    assert count_visible(page, "#class-buttons button, .text-cells dd") == 27
    assert page.evaluate("document.documentElement.scrollWidth") == 420
