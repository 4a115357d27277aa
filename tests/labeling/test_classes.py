"""Class edits, implicit classes, shortcuts, and predictions after a class is renamed."""

import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from comet_torch.annotations.history import LabelProvenance
from comet_torch.labeling.classes import assign_shortcuts
from comet_torch.labeling.report.advice import decide_advice
from comet_torch.labeling.report.advice_inputs import collect_session_inputs
from comet_torch.labeling.report.instructions import Interface
from comet_torch.labeling.search import RowFilter, RowFinder
from comet_torch.preprocessing.codebook import CodebookEntry
from tests.annotations.user_actions import (
    FIRST_OUTPUT,
    INPUT_PATH,
    answer_questions,
    finish_session,
    open_review_session,
    read_labels,
    run_labeling,
    write_input_table,
)
from tests.fake_model import run_refit
from tests.sample_files import set_csv_cells

pytestmark = pytest.mark.usefixtures("fake_model")


def get_shortcuts(session):
    return {entry.name: entry.shortcut for entry in session.classes.entries}


@given(st.lists(st.text("ab3jmn1", min_size=1, max_size=3), max_size=120, unique=True))
def test_assign_shortcuts_added_classes_keep_shortcuts_and_none_is_a_prefix(names):
    entries = []
    for name in names:
        before, entries = entries, assign_shortcuts([*entries, CodebookEntry(name)])
        assert entries[:-1] == before
    shortcuts = [entry.shortcut for entry in entries]
    assert all(1 <= len(keys) <= 2 for keys in shortcuts)
    assert all(sum(other.startswith(keys) for other in shortcuts) == 1 for keys in shortcuts)


def test_add_classes_shortcuts_and_descriptions_persist_in_journal_and_output():
    y_true = write_input_table(n_labeled=6)
    with open_review_session() as session:
        session.add_classes(
            [CodebookEntry("zebra", "striped"), CodebookEntry("2"), CodebookEntry("aardvark")]
        )
        answer_questions(session, 2, y_true)
        before = session.classes.entries
        assert get_shortcuts(session) == {
            "no": "1",
            "yes": "2",
            "zebra": "3",
            "2": "j1",
            "aardvark": "4",
        }
        finish_session(session)
    shutil.copy(FIRST_OUTPUT, "mailed.csv")
    for path in (INPUT_PATH, FIRST_OUTPUT, "mailed.csv"):
        with open_review_session(path) as session:
            assert session.classes.entries == before


@pytest.mark.parametrize("new_name", ["stayed", "NO"])
def test_edit_class_new_name_relabels_all_rows_and_keeps_sample(new_name):
    y_true = write_input_table(n_labeled=6)
    with open_review_session(codebook=["no", "yes"]) as session:
        answer_questions(session, 30, y_true)
        before = finish_session(session).accuracy
        session.edit_class("no", CodebookEntry(new_name))
        assert (
            get_shortcuts(session) == {new_name: "1", "yes": "2"} and session.store.n_sampled == 30
        )
        assert {label.first_name for label in session.store.labels.values()} == {new_name, "yes"}
        summary = finish_session(session)
    assert set(read_labels(FIRST_OUTPUT).values()) == set(summary.given) == {new_name, "yes"}
    assert (summary.accuracy.n, summary.accuracy.accuracy) == (before.n, before.accuracy)
    assert set(run_labeling(INPUT_PATH, codebook=["no", "yes"]).given) == {new_name, "yes"}
    assert "other" in run_labeling(INPUT_PATH, codebook=[new_name, "yes", "other"]).given


@pytest.mark.parametrize(
    "apply_edit",
    [
        lambda session: session.edit_class("typo", CodebookEntry("Typo", "said")),
        lambda session: session.merge_class("typo", "yes"),
        lambda session: session.merge_class("no", "yes"),
        lambda session: session.remove_class("typo"),
        lambda session: session.add_classes([CodebookEntry("new")]),
        lambda session: session.annotate_row(150, "new"),
        lambda session: session.annotate_rows(
            dict.fromkeys(range(100, 140), "new"), session.labels
        ),
    ],
)
def test_edit_of_any_kind_is_saved_and_undone_atomically(apply_edit):
    def get_state(session):
        return session.store.labels, session.store.query_statuses, session.classes.entries

    y_true = write_input_table(n_labeled=6)
    with open_review_session() as session:
        answer_questions(session, 5, y_true)
        answer_questions(session, 2, ["typo"] * 200)
        before = get_state(session)
        apply_edit(session)
        assert get_state(session) != before
        session.undo(session.last_change.id)
        assert get_state(session) == before
    with open_review_session() as session:
        assert get_state(session) == before
        apply_edit(session)
        after = get_state(session)
    with open_review_session() as session:
        assert get_state(session) == after


def test_edit_that_would_lose_a_label_raises_and_saves_nothing():
    write_input_table(n_labeled=6)
    with open_review_session() as session:
        for apply_edit, message in [
            (lambda: session.remove_class("no"), "no cell of yours is ever emptied"),
            (lambda: session.edit_class("no", CodebookEntry("YES")), "Merge the two"),
            (lambda: session.edit_class("no", CodebookEntry("n/a")), "means 'no label'"),
            (lambda: session.annotate_rows({0: "x", 50: "x"}, {}), "in the meantime"),
        ]:
            with pytest.raises(ValueError, match=message):
                apply_edit()
    assert not Path("t.csv.answers").exists()


def test_annotate_rows_many_selected_rows_expire_the_sample():
    y_true = write_input_table(400)
    with open_review_session() as session:
        answer_questions(session, 20, y_true)
        run_refit(session)
        finder = RowFinder(session)
        confident_rows = finder.find_rows(
            finder.take_snapshot(predict_all=False), RowFilter.MOST_CONFIDENT, "yes"
        )[:100].tolist()
        session.annotate_rows(dict.fromkeys(confident_rows, "yes"), {})
        assert (
            session.store.count_labels(LabelProvenance.CHECKED) == 100
            and not session.store.n_sampled
        )
        advice = decide_advice(collect_session_inputs(session), Interface.PAGE_HEADER)
        assert "new sample" in advice.next_step and finish_session(session).accuracy is None
        answer_questions(session, 20, y_true)
        assert session.store.n_sampled == finish_session(session).accuracy.n == 20
    assert run_labeling(INPUT_PATH).accuracy.n == 20


def test_implicit_class_only_label_replaced_is_removed_until_undo():
    write_input_table(n_labeled=6)
    with open_review_session() as session:
        session.annotate_row(50, "Wrold")
        expected = get_shortcuts(session)
        session.annotate_row(50, "yes", previous_label="Wrold")
        assert "removed the class Wrold" in session.last_change.description
        assert (
            not session.classes.find_entry("Wrold") and "Wrold" not in finish_session(session).added
        )
        session.undo(session.last_change.id)
        assert get_shortcuts(session) == expected
    with open_review_session() as session:
        session.annotate_rows({50: "no", 51: "no"}, {50: "Wrold"})
        assert not session.classes.find_entry("Wrold")


@pytest.mark.parametrize("is_entered_in_input", [True, False])
def test_implicit_class_corrected_in_spreadsheet_is_not_predicted(is_entered_in_input):
    write_input_table(n_labeled=6)
    if is_entered_in_input:
        set_csv_cells(INPUT_PATH, "y", 50, "Wrold")
    with open_review_session() as session:
        session.annotate_row(*((51, "no") if is_entered_in_input else (50, "Wrold")))
        finish_session(session)
    set_csv_cells(FIRST_OUTPUT, "y", 50, "yes")
    summary = run_labeling(FIRST_OUTPUT)
    assert set(summary.added) == {"no", "yes"}
    with open_review_session(summary.output) as session:
        assert not any("codebook has changed" in note for note in session.store.notes)


@pytest.mark.parametrize("source", ["codebook", "page", "later codebook"])
def test_declared_class_only_label_replaced_stays(source):
    write_input_table(n_labeled=6)
    codebook = ["no", "yes", "rare"]
    with open_review_session(codebook=codebook if source == "codebook" else None) as session:
        if source == "page":
            session.add_classes([CodebookEntry("rare")])
        session.annotate_row(50, "rare")
    with open_review_session(codebook=codebook if source == "later codebook" else None) as session:
        if source == "codebook":
            assert session.classes.find_entry("rare")
        session.annotate_row(50, "yes", previous_label="rare")
        assert session.classes.find_entry("rare") and session.emptied_class == "rare"


def test_open_session_stored_journal_restores_implicit_class_and_shortcuts():
    for name in ("v3-classes.csv", "v3-classes.csv.answers"):
        shutil.copy(Path(__file__).parents[1] / "stored" / name, name)
    with open_review_session("v3-classes.csv") as session:
        assert get_shortcuts(session) == {"no": "1", "yes": "2", "Wrold": "4"}
        session.annotate_row(3, "no", previous_label="Wrold")
        session.add_classes([CodebookEntry("new")])
        assert get_shortcuts(session) == {"no": "1", "yes": "2", "new": "5"}


@pytest.mark.parametrize(
    "remove",
    [
        lambda session: session.remove_class("old"),
        lambda session: session.merge_class("old", "no"),
        lambda session: session.annotate_row(50, "no", previous_label="old"),
    ],
)
def test_shortcut_of_removed_class_is_retired_after_restart(remove):
    write_input_table(n_labeled=6)
    with open_review_session() as session:
        session.annotate_row(50, "old")
        remove(session)
        session.annotate_row(51, "first")
        finish_session(session)
    with open_review_session(FIRST_OUTPUT) as session:
        session.add_classes([CodebookEntry("second"), CodebookEntry("3"), CodebookEntry("old")])
        expected = {"no": "1", "yes": "2", "first": "4", "second": "5", "3": "j1", "old": "3"}
        assert get_shortcuts(session) == expected


def test_predictions_after_class_edit_have_current_names_without_refit():
    def count_predictions():
        finder = RowFinder(session)
        snapshot = finder.take_snapshot(predict_all=False)
        return {
            name: len(finder.find_rows(snapshot, RowFilter.MOST_CONFIDENT, name))
            for name in snapshot.predictions.class_names
        }

    y_true = write_input_table()
    with open_review_session() as session:
        session.annotate_rows(dict(enumerate(y_true[:6])), {})
        run_refit(session)
        counts = count_predictions()
        session.edit_class("no", CodebookEntry("stayed"))
        session.edit_class("yes", CodebookEntry("no"))
        renamed = {"stayed": counts["no"], "no": counts["yes"]}
        assert count_predictions() == renamed
        session.merge_class("no", "stayed")
        assert count_predictions() == {"stayed": sum(counts.values())}
        session.undo(session.last_change.id)
        assert count_predictions() == renamed
        run_refit(session)
        session.undo(session.last_change.id)
        assert count_predictions() == {"stayed": counts["no"], "yes": counts["yes"]}
        session.remove_class("yes")
        assert list(count_predictions()) == ["stayed"]
