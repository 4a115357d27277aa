"""What each view displays, and the tasks that take several steps."""

import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from comet_torch.annotations.history import LabelProvenance
from tests.fake_model import run_refit
from tests.labeling.web.browser_utils import (
    PHONE_CONTEXT,
    X,
    find_free_port,
    get_displayed_row,
    get_shortcuts,
    make_setup,
    press_keys,
    serve_table,
    wait_until_idle,
)
from tests.sample_files import read_text_frame
from tests.texts import CLASS_NAMES, make_messages

pytestmark = pytest.mark.slow


def test_classes_view_on_touch_screen_adds_renames_merges_and_removes_classes(open_page):
    session, page = open_page(codebook=None, **PHONE_CONTEXT)
    page.locator("#class-lines").fill("Biling: charges\ndelivery\nlogin\nspare")
    page.get_by_role("button", name="Add classes").tap()
    expect(page.locator(".cards article")).to_have_count(4)
    expect(page.locator("#class-list")).to_contain_text("Sorting the rows")
    run_refit(session)
    expect(page.locator(".cards article").nth(1).locator("li").first).to_contain_text("delivery")

    page.get_by_role("button", name="Label", exact=True).tap()
    wait_until_idle(page)
    page.locator("#class-buttons").get_by_text("Biling").tap()
    wait_until_idle(page)
    page.get_by_role("button", name="New class").tap()
    page.keyboard.type("extra")
    page.get_by_role("option", name="Add the class").tap()
    wait_until_idle(page)
    page.get_by_role("button", name="Classes", exact=True).tap()
    for name, fill_form, button in [
        ("Biling", lambda: page.get_by_label("Name").fill("billing"), "Save"),
        ("extra", lambda: page.get_by_label("Merge it into").select_option("login"), "Merge"),
        ("spare", lambda: None, "Remove"),
    ]:
        page.get_by_role("button", name=f"Edit {name}").tap()
        fill_form()
        page.get_by_role("button", name=button, exact=True).tap()
        wait_until_idle(page)
    assert [(entry.name, entry.shortcut) for entry in session.classes.entries] == [
        *zip(CLASS_NAMES, "123", strict=True)
    ]
    assert list(session.labels.values()) == ["billing", "login"]
    page.get_by_role("button", name="Undo").tap()
    expect(page.locator(".cards article")).to_have_count(4)
    assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_rows_view_by_mouse_labels_search_results_and_opens_a_skipped_row(open_page):
    session, page = open_page()
    skipped_row = get_displayed_row(page)
    page.get_by_role("button", name="Skip").click()
    page.get_by_role("button", name="Find rows").click()
    page.locator("#query").fill("no such words")
    expect(page.locator("#match-count")).to_contain_text("No row matches")
    rows = np.flatnonzero(X["message"].str.contains("login")).tolist()
    page.locator("#query").fill("LOGIN")
    expect(page.locator(".list-row mark")).to_have_count(len(rows))
    page.get_by_label("Select all").check()
    page.locator("#bulk-class").fill("login")
    page.locator("#relabel").click()
    wait_until_idle(page)
    assert session.labels == dict.fromkeys(rows, "login") and skipped_row not in rows
    assert session.store.count_labels(LabelProvenance.CHECKED) == len(rows)

    page.locator("#query").fill("")
    page.locator("#row-filter").select_option("skipped")
    expect(page.locator(".list-row")).to_have_count(1)
    page.locator(".list-row button").click()
    wait_until_idle(page)
    assert get_displayed_row(page) == skipped_row


def test_rows_view_lists_predictions_by_confidence_and_confirms_them_by_keyboard(open_page):
    session, page = open_page(setup=make_setup(20, refit=True))
    expect(page.locator("#prediction")).to_contain_text("rather than")
    for word in page.locator("#cells mark").all_inner_texts() or ["none is marked"]:
        assert repr(word) in page.locator("#prediction").inner_text()
    press_keys(page, "c")
    page.get_by_role("button", name="Rows of delivery").press("Enter")
    wait_until_idle(page)
    confidences = [
        int(text) for text in re.findall(r"(\d+)%", page.locator(".row-list").inner_text())
    ]
    assert len(confidences) > 5 and confidences == sorted(confidences, reverse=True)
    press_keys(page, " ", "ArrowDown", " ")
    page.locator("#confirm").press("Enter")
    wait_until_idle(page)
    assert list(session.labels.values())[20:] == ["delivery"] * 2
    assert session.store.n_sampled == 20
    press_keys(page, "g")
    assert page.locator("#cluster-list .list-row").count() > 10


@pytest.mark.parametrize("context_options", [{}, PHONE_CONTEXT], ids=["wide", "phone"])
def test_label_view_with_wide_row_shows_the_text_and_keeps_button_positions(
    open_page, context_options
):
    numbers = pd.DataFrame(np.random.default_rng(0).random((len(X), 60)).round(2))
    long_messages = X["message"] * np.resize([1, 12, 2], len(X))
    _, page = open_page(numbers.add_prefix("n").assign(message=long_messages), **context_options)
    bounding_boxes = set()
    for _ in range(3):
        expect(page.locator(".text-cells dd")).to_be_in_viewport()
        expect(page.locator("#class-2")).to_be_in_viewport(ratio=1)
        bounding_boxes.add(
            str([page.locator(name).bounding_box() for name in ("#class-2", "#skip")])
        )
        press_keys(page, "1")
    assert len(bounding_boxes) == 1


def test_label_view_with_77_classes_has_two_key_shortcuts_and_no_ranking_for_a_sample(open_page):
    names = [f"topic {number}" for number in range(77)]
    frame, y_true = make_messages(200, names)
    session, page = open_page(frame, names, make_setup(19, y_true, refit=True))
    keys = get_shortcuts(page)
    assert list(keys) == names and max(map(len, keys.values())) == 2
    assert not page.locator("#top-classes button, .current, #prediction, mark").count()
    press_keys(page, *keys["topic 76"])
    assert list(session.labels.values())[-1] == "topic 76"
    expect(page.locator("#top-classes button")).to_have_count(5)
    expect(page.locator("#top-classes button").last).to_be_in_viewport(ratio=1)


def test_label_view_displays_unicode_markup_and_formulas_verbatim(open_page):
    names = ["👩\u200d💻", "می\u200cخواهم", "<b>x</b>"]  # noqa: RUF001
    frame = X.assign(note="שלום, עולם!", topic=["'=2+3", *[None] * (len(X) - 1)])
    session, page = open_page(frame, None)
    for name in names:
        page.keyboard.type("n")
        page.keyboard.insert_text(name)
        press_keys(page, "Enter")
    assert list(get_shortcuts(page)) == ["=2+3", *names] and len(session.labels) == 4
    expect(page.locator(".short-cells dd").last).to_have_css("direction", "rtl")
    assert not page.locator("#class-buttons b").count()


def test_finish_view_previews_before_writing_and_labeling_can_continue(open_page, tmp_path):
    session, page = open_page(setup=make_setup(25, refit=True))
    page.keyboard.type("f")
    expect(page.locator("#added-count")).to_have_text("95")
    page.locator("#accuracy").fill("99,5")
    page.keyboard.press("Enter")
    expect(page.locator("#blank-count")).to_have_text("95")
    assert not (tmp_path / "t.labeled.csv").exists()
    assert not re.search(r"--\w|comet_|Brier|held-out", page.locator("main").inner_text())
    page.get_by_role("button", name="No minimum").click()
    expect(page.locator("#blank-count")).to_have_text("0")
    page.keyboard.press("Enter")
    with page.expect_download() as table:
        page.get_by_text("Download the table").click()
    assert table.value.path().read_bytes() == (tmp_path / "t.labeled.csv").read_bytes()
    with page.expect_download() as report:
        page.get_by_text("Download the report").click()
    assert "Labels for t.csv" in report.value.path().read_text()
    page.get_by_text("Go on labelling").click()
    wait_until_idle(page)
    press_keys(page, "1", "f")
    expect(page.locator("#user-label-count")).to_have_text("26")
    page.keyboard.press("Enter")
    expect(page.locator("#finished")).to_be_visible()
    assert (
        (read_text_frame(tmp_path / "t.labeled.csv")["topic"] != "").sum()
        == len(session.labels)
        == 26
    )


def test_page_without_model_says_that_no_labels_will_be_added(open_page):
    session, page = open_page(codebook=None, setup=lambda session: session.annotate_row(0, "only"))
    expect(page.locator("#status")).to_have_text("Learning…")
    assert "two classes" not in page.locator("#progress").inner_text()
    run_refit(session)
    expect(page.locator("#progress")).to_contain_text("once you have labelled rows of two classes")
    press_keys(page, "f")
    expect(page.locator("#added-count")).to_have_text("0")
    expect(page.locator("#export-result")).to_contain_text("There is no model")


def test_page_after_server_stop_or_restart_shows_the_stopped_dialog(browser, tmp_path):
    X.to_csv(path := tmp_path / "t.csv", index=False)
    port = find_free_port()
    page = browser.new_page()
    with serve_table(path, port) as (_, address):
        page.goto(address)
        wait_until_idle(page)
    expect(page.locator("#stopped")).to_be_visible()
    with serve_table(path, port):
        with page.expect_response(lambda response: response.status == 403):
            pass
        expect(page.locator("#stopped")).to_be_visible()
        page.reload()
        expect(page.locator("body")).to_contain_text("no longer in use. Open the one that")
    page.close()
