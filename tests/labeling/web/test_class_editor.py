"""Adding, finding, renaming and removing classes on the page."""

import pytest
from playwright.sync_api import expect

from tests.fake_model import run_refit
from tests.labeling.web.browser_utils import (
    get_shortcuts,
    make_setup,
    press_keys,
    wait_until_idle,
)
from tests.texts import CLASS_NAMES

pytestmark = pytest.mark.slow


def open_class_editor(page, name):
    page.locator("nav [data-command=classes]").click()
    page.get_by_role("button", name=f"Edit {name}").click()


def add_classes(page, text):
    page.locator("nav [data-command=classes]").click()
    page.locator("#class-lines").fill(text)
    page.get_by_role("button", name="Add classes").click()
    expect(page.locator("#class-lines")).to_have_value("")


def show_question(page):
    page.locator("nav [data-command=label]").click()
    wait_until_idle(page)


def relabel_last_row(page, name):
    key = get_shortcuts(page)[name]
    press_keys(page, "e", "Enter", key)
    show_question(page)


def test_class_added_with_label_is_removed_when_row_is_relabeled(open_page):
    session, page = open_page(setup=make_setup(20, refit=True))
    press_keys(page, "n")
    page.locator("#class-name").fill("Wrold")
    press_keys(page, "Enter")
    run_refit(session)
    relabel_last_row(page, "login")
    assert set(get_shortcuts(page)) == set(CLASS_NAMES)
    assert "Wrold" not in session.get_table_predictions()[0].class_names
    run_refit(session)
    assert "Wrold" not in session.latest_fit.fit.model.labels.classes


def test_declared_class_without_labels_is_offered_for_removal_and_key_is_retired(open_page):
    _, page = open_page()
    add_classes(page, "Wrold")
    show_question(page)
    retired_key = get_shortcuts(page)["Wrold"]
    press_keys(page, retired_key)
    relabel_last_row(page, "login")
    page.get_by_role("button", name="Remove the unused class Wrold").click()
    expect(page.locator("#class-buttons button")).to_have_count(len(CLASS_NAMES))
    add_classes(page, "World")
    show_question(page)
    assert "World" in get_shortcuts(page) and retired_key not in get_shortcuts(page).values()


def test_picker_ranks_word_starts_first_and_treats_separators_as_equal(open_page):
    names = ["top_up_reverted", "verify_top_up", "pending top up", "Top-Up", "1", "-1"]
    _, page = open_page(codebook=names)
    press_keys(page, "/")
    for query, expected in [
        ("ver top up", ["verify_top_up", "top_up_reverted"]),
        ("top-up", ["Top-Up", "top_up_reverted", "verify_top_up", "pending top up"]),
        ("pending_top", ["pending top up"]),
        ("-1", ["-1", "1"]),
    ]:
        page.locator("#class-name").fill(query)
        assert page.locator("#matches [role=option]").all_inner_texts()[: len(expected)] == expected


def test_rename_and_merge_update_prediction_and_lists_without_refit(open_page):
    session, page = open_page(setup=make_setup(20, refit=True))
    prediction = session.get_question().prediction
    for name, new_name in [(prediction.label, "renamed"), (prediction.runner_up, "second")]:
        open_class_editor(page, name)
        page.locator("#edit-class [name=newName]").fill(new_name)
        page.locator("#edit-class button").click()
        expect(page.get_by_role("button", name=f"Edit {new_name}")).to_be_visible()
    page.get_by_role("button", name="Rows of renamed").click()
    expect(page.locator("#rows-list .row-status bdi").first).to_have_text("renamed")
    show_question(page)
    expect(page.locator("#prediction b")).to_have_text("renamed")
    expect(page.locator("#prediction")).to_contain_text("rather than second")
    expect(page.locator("#progress")).not_to_contain_text(prediction.label)

    session.merge_class("renamed", "second")  # as from another tab
    expect(page.locator("#prediction b")).to_have_text("second")
    session.remove_class("second")
    expect(page.locator("#prediction")).to_have_count(0)


def test_pasted_classes_are_added_without_markers_or_header(open_page):
    session, page = open_page(codebook=None)
    for text in ["Name\tDescription\na\tfirst", "- b\n- c", "1. d\n2. e", "f:last", "g\th\ti"]:
        add_classes(page, text)
    expect(page.locator(".cards h2 bdi")).to_have_text(list("abcdefghi"))
    assert [entry.description for entry in session.classes.entries if entry.description] == [
        "first",
        "last",
    ]
