"""What the page advises while labeling, in the Finish view, and in its report."""

import re

import numpy as np
import pandas as pd
import pytest
from lxml import html
from playwright.sync_api import expect

from tests.fake_model import run_refit
from tests.labeling.web.browser_utils import annotate_next_rows, make_setup, press_keys
from tests.texts import keep_first_labels, make_messages

pytestmark = pytest.mark.slow
X, Y_TRUE = make_messages(400)


def open_finish_with_min_accuracy(open_page, class_distance):
    """Label 24 rows of a table whose two classes are `class_distance` apart, and ask for 95%."""
    class_indices = np.arange(400) % 2
    y_true = np.array(["no", "yes"])[class_indices].tolist()
    frame = pd.DataFrame({"x": np.random.default_rng(0).normal(class_distance * class_indices)})
    session, page = open_page(frame, ["no", "yes"], make_setup(24, y_true))
    run_refit(session)
    assert not session.is_sample_next
    press_keys(page, "f")
    page.locator("#min-accuracy-3").click()
    export_result = page.locator("#export-result")
    expect(export_result).to_contain_text(
        "does not show the minimum accuracy of 95% for any of them"
    )
    expect(page.locator("#added-count")).to_have_text("0")
    expect(page.locator("#next-step")).to_be_hidden()
    return session, page


def test_finish_with_too_small_sample_names_the_minimum_and_asks_for_more(open_page, fake_fitter):
    session, page = open_finish_with_min_accuracy(open_page, class_distance=5)
    [next_step] = re.findall(
        r"To keep .* random rows\.", page.locator("#export-result").inner_text()
    )
    press_keys(page, "Escape")
    expect(page.locator("#next-step")).to_have_text(next_step)
    assert session.get_question().is_sample


def test_finish_with_too_weak_model_advises_a_lower_minimum(open_page, fake_fitter):
    session, page = open_finish_with_min_accuracy(open_page, class_distance=0.5)
    expect(page.locator("#export-result")).to_contain_text(
        "Lower the minimum accuracy, or label more"
    )
    assert not session.is_sample_next


def test_finish_with_minimum_and_no_sample_asks_for_the_sample(open_page):
    _, page = open_page(X, setup=make_setup(5, Y_TRUE))
    press_keys(page, "f")
    page.locator("#min-accuracy-2").click()
    export_result = page.locator("#export-result")
    expect(export_result).to_contain_text(
        "only a sample of random rows can show the minimum accuracy"
    )
    expect(export_result).to_contain_text("5 of 20 random rows done")
    expect(export_result).to_contain_text("label 15 more random rows")


def test_progress_with_biased_labels_has_one_count_and_names_the_excluded_rows(open_page):
    order = np.argsort(Y_TRUE, kind="stable")
    session, page = open_page(X.iloc[order].assign(topic=keep_first_labels(Y_TRUE[order], 30)))
    run_refit(session)
    next_step, progress = page.locator("#next-step"), page.locator("#progress")
    expect(next_step).to_contain_text("sample of 40")
    expect(progress).to_contain_text("0 of 40 random rows done")
    annotate_next_rows(session, 25, Y_TRUE[order])
    run_refit(session)
    expect(progress).to_contain_text("expected accuracy")
    expect(next_step).to_contain_text("15 more random rows, to narrow")
    expect(progress).to_contain_text("25 of 40 random rows done")
    expect(progress).to_contain_text("The rows that you picked yourself")
    expect(progress).to_contain_text("The accuracy rests on the sample alone")


def test_progress_with_own_labels_shows_a_cross_validation_score(open_page):
    session, page = open_page(X.assign(topic=keep_first_labels(Y_TRUE, 40)))
    run_refit(session)
    expect(page.locator("#progress")).to_contain_text("cross-validation score on your own labels")
    assert "expect" not in page.locator("#progress").inner_text()


def test_downloaded_report_has_instructions_for_the_page(open_page):
    _, page = open_page(X, setup=make_setup(10, Y_TRUE))
    press_keys(page, "f")
    expect(page.locator("#preview")).to_be_visible()
    page.locator("#write").click()
    with page.expect_download() as download:
        page.get_by_text("Download the report").click()
    text = html.parse(download.value.path()).find(".//main").text_content()
    assert "label 10 more random rows" in text and "The review page asks for them" in text
    assert "--" not in text and "comet_" not in text
