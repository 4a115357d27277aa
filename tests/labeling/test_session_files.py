"""Files that are saved while a labeling session runs."""

from pathlib import Path

import pandas as pd
import pytest

from comet_torch.labeling.session import ConcurrentModificationError
from comet_torch.preprocessing.codebook import CodebookEntry
from tests.annotations.user_actions import (
    FIRST_OUTPUT,
    INPUT_PATH,
    SECOND_OUTPUT,
    answer_questions,
    edit_table,
    finish_session,
    flip_label,
    open_review_session,
    read_labels,
    run_labeling,
    write_input_table,
)
from tests.fake_model import run_refit
from tests.sample_files import set_csv_cells

pytestmark = pytest.mark.usefixtures("fake_model")

FIRST_REF = 1000  # `write_input_table` numbers `ref` from here, so a row's ID is `ref - FIRST_REF`.


def get_labels_by_id(session):
    return {int(session.row_ids.ids[row]): label for row, label in session.labels.items()}


def shuffle_rows(cells):
    return cells.sample(frac=1, random_state=0)


def prepend_rows(cells):
    added = cells[:3].assign(ref=["1", "2", "3"], x=["7.1", "7.2", "7.3"], fee="1", y="")
    return pd.concat([added, cells])


@pytest.mark.parametrize("path", [INPUT_PATH, FIRST_OUTPUT, SECOND_OUTPUT])
def test_reload_label_saved_into_related_file_is_not_asked_again(path):
    y_true = write_input_table(n_labeled=6)
    with open_review_session() as session:
        finish_session(session)
        row = session.get_question().row
        if path == SECOND_OUTPUT:
            run_labeling(FIRST_OUTPUT)
        set_csv_cells(path, "y", row, y_true[row])
        session.reload_changed_files()
        assert session.labels[row] == y_true[row]
        assert session.get_question().row != row


@pytest.mark.parametrize("keeps_page_label", [True, False])
@pytest.mark.parametrize("is_output_shuffled", [True, False])
def test_reload_conflict_is_asked_and_choice_holds(keeps_page_label, is_output_shuffled):
    y_true = write_input_table(n_labeled=6)
    with open_review_session() as session:
        finish_session(session)
        [row] = answer_questions(session, 1, y_true)
        session.get_question()
        set_csv_cells(FIRST_OUTPUT, "y", row, flip_label(y_true[row]))
        if is_output_shuffled:
            edit_table(FIRST_OUTPUT, shuffle_rows)
        with pytest.raises(ValueError, match="disagree"):
            finish_session(session)
        question = session.get_question()
        assert question.row == row and FIRST_OUTPUT in question.conflict
        expected = y_true[row] if keeps_page_label else flip_label(y_true[row])
        session.annotate_row(row, expected)
        edit_table(
            FIRST_OUTPUT, lambda cells: cells
        )  # The spreadsheet saves the losing label once more.
        finish_session(session)
    assert read_labels(FIRST_OUTPUT)[str(FIRST_REF + row)] == expected


@pytest.mark.parametrize("change", [shuffle_rows, prepend_rows, lambda cells: cells[8:]])
def test_reload_moved_rows_keep_ids_question_and_sample(change):
    y_true = write_input_table(400)
    with open_review_session() as session:
        answered_rows = answer_questions(session, 10, y_true)
        run_refit(session)
        row_id = session.get_question().row
        edit_table(INPUT_PATH, change)
        session.reload_changed_files()
        row = session.find_row(row_id)
        assert row != row_id and session.latest_fit.fit is None
        assert session.get_question().row == row and session.get_question().is_sample
        session.annotate_row(row, y_true[row_id])
        assert session.store.n_sampled == 11
        run_refit(session)
        finish_session(session)
    expected = {str(FIRST_REF + row): y_true[row] for row in [*answered_rows, row_id]}
    assert read_labels(FIRST_OUTPUT) == expected


def test_find_row_removed_row_is_refused_until_it_returns():
    write_input_table()
    content = Path(INPUT_PATH).read_bytes()
    with open_review_session() as session:
        edit_table(INPUT_PATH, lambda cells: cells.drop(index=5))
        session.reload_changed_files()
        with pytest.raises(ConcurrentModificationError, match="no longer in it"):
            session.find_row(5)
        Path(INPUT_PATH).write_bytes(content)
        session.reload_changed_files()
        assert session.find_row(5) == 5


@pytest.mark.parametrize("path", [INPUT_PATH, FIRST_OUTPUT])
def test_reload_partially_written_file_loses_and_moves_no_label(path):
    y_true = write_input_table(60, n_labeled=6)
    with open_review_session() as session:
        answer_questions(session, 5, y_true)
        finish_session(session)
        answer_questions(session, 5, y_true)
        expected = get_labels_by_id(session)
        edit_table(path, shuffle_rows)
        content = Path(path).read_bytes()
        ref = str(FIRST_REF + list(expected)[-6]).encode()
        line_start = content.index(b"\n" + ref + b",")
        # Within the header, and then within each cell of a row that was labelled on the page.
        for size in [0, 7, *range(line_start, line_start + 42, 6), len(content)]:
            Path(path).write_bytes(content[:size])
            session.reload_changed_files()
        assert get_labels_by_id(session) == expected and not session.warnings
        assert session.store.n_sampled == 10
        finish_session(session)
    assert read_labels(FIRST_OUTPUT) == {
        str(FIRST_REF + row): label for row, label in expected.items()
    }


def test_reload_input_cut_within_label_keeps_later_correction():
    y_true = write_input_table(n_labeled=6)
    content = Path(INPUT_PATH).read_bytes()
    with open_review_session() as session:
        session.annotate_row(5, flip_label(y_true[5]), previous_label=y_true[5])
        for size in [content.index(b"\n1006,") - 1, len(content)]:
            Path(INPUT_PATH).write_bytes(content[:size])
            session.reload_changed_files()
        assert session.labels[5] == flip_label(y_true[5])


def test_reload_unreadable_input_warns_and_keeps_saving_answers():
    y_true = write_input_table()
    with open_review_session() as session:
        Path(INPUT_PATH).rename("moved.csv")
        session.reload_changed_files()
        assert "cannot be read" in session.warnings[0]
        [row] = answer_questions(session, 1, y_true)
        shuffle_rows(pd.read_csv("moved.csv", dtype=str)).to_csv(INPUT_PATH, index=False)
        session.reload_changed_files()
        assert get_labels_by_id(session) == {row: y_true[row]} and not session.warnings


def test_reload_class_and_bulk_edits_can_still_be_undone():
    write_input_table()
    with open_review_session(codebook=["no", "yes"]) as session:
        session.annotate_row(9, "yes")
        session.annotate_rows({1: "no", 2: "no"}, {})
        session.edit_class("no", CodebookEntry("stayed"))
        edit_table(INPUT_PATH, lambda cells: cells[::-1])
        session.reload_changed_files()
        descriptions = [session.undo(session.last_change.id) for _ in range(3)]
        assert descriptions == [
            "class no renamed to stayed",
            "2 rows labelled no",
            "line 192 labelled yes",
        ]
        assert not session.labels and session.classes.find_entry("no")


def test_reload_unchanged_files_and_own_output_are_not_read():
    y_true = write_input_table(n_labeled=6)
    with open_review_session() as session:
        answer_questions(session, 2, y_true)
        finish_session(session)
        session.reload_changed_files()
        assert session.files.reload_count == 0
