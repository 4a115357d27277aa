"""Annotations from the review page and from files are merged, or else reported."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from comet_torch import label_file
from comet_torch.annotations.loading import load_annotations
from comet_torch.io.options import ReadOptions
from comet_torch.labeling.api import write_run
from comet_torch.labeling.session import ConcurrentModificationError
from tests.annotations.user_actions import (
    FIRST_OUTPUT,
    INPUT_PATH,
    SECOND_OUTPUT,
    answer_questions,
    create_sampled_outputs,
    edit_table,
    finish_session,
    flip_label,
    open_review_session,
    read_labels,
    run_labeling,
    write_input_table,
)
from tests.fake_model import run_refit
from tests.sample_files import read_text_frame, set_csv_cells

pytestmark = pytest.mark.usefixtures("fits")
JOURNAL_PATH = Path("t.csv.answers")


def test_merge_corrections_after_sort_and_insert_are_current():
    y_true = write_input_table()
    with open_review_session() as session:
        refs = read_text_frame(INPUT_PATH)["ref"][answer_questions(session, 8, y_true)].tolist()
    edit_table(INPUT_PATH, lambda cells: cells.sort_values("x"))
    with open_review_session() as session:
        for row, previous_label in list(session.labels.items())[:6]:
            session.annotate_row(row, "changed", previous_label)
    edit_table(INPUT_PATH, lambda cells: pd.concat([cells[:1].assign(ref="1", x="9"), cells]))
    with open_review_session() as session:
        labels = read_labels(finish_session(session).output)
    assert [labels[ref] for ref in refs].count("changed") == 6 and len(labels) == 8


def test_merge_page_and_all_outputs_keeps_every_label():
    y_true = write_input_table()
    with open_review_session() as session:
        rows = answer_questions(session, 10, y_true)
        finish_session(session)
    first, second, third = np.setdiff1d(range(200), rows)[:3]
    set_csv_cells(FIRST_OUTPUT, "y", first, "typed")
    run_labeling(FIRST_OUTPUT)
    set_csv_cells(SECOND_OUTPUT, "y", second, "later")
    set_csv_cells(FIRST_OUTPUT, "y", third, "afterwards")
    with open_review_session() as session:
        answer_questions(session, 5, y_true)
        labels = read_labels(finish_session(session).output)
    assert len(labels) == 18 and {"typed", "later", "afterwards"} < set(labels.values())
    assert not list(Path().glob("*kept*"))
    assert read_labels(run_labeling(SECOND_OUTPUT).output) == labels


def create_conflict():
    """Label a row "yes" on the page and "no" in an output that lacks the first, and return it."""
    y_true = write_input_table()
    with open_review_session() as session:
        answer_questions(session, 4, y_true)
        finish_session(session)
    with open_review_session() as session:
        session.annotate_row(row := session.get_question().row, "yes")
    set_csv_cells(FIRST_OUTPUT, "y", row, "no")
    return row


def test_conflict_blocks_output_until_resolved_on_page():
    row, before = create_conflict(), Path(FIRST_OUTPUT).read_bytes()
    with pytest.raises(ValueError, match=f"disagree on line {row + 2} .*'no' in t.labeled.csv"):
        run_labeling(INPUT_PATH)
    assert Path(FIRST_OUTPUT).read_bytes() == before
    with open_review_session() as session:
        with pytest.raises(ValueError, match="disagree"):
            finish_session(session)
        question = session.get_question()
        assert question.row == row and "'yes' on the review page" in question.conflict
        session.annotate_row(row, "yes")
    assert read_text_frame(run_labeling(INPUT_PATH).output)["y"][row] == "yes"


@pytest.mark.parametrize(("path", "label"), [(FIRST_OUTPUT, "yes"), (INPUT_PATH, "no")])
def test_conflict_matching_label_entered_in_file_resolves_it(path, label):
    set_csv_cells(path, "y", row := create_conflict(), label)
    assert read_text_frame(run_labeling(INPUT_PATH).output)["y"][row] == label


def reformat_like_spreadsheet(cells):
    dates = pd.to_datetime(cells["joined"]).map(lambda d: f"{d.month}/{d.day}/{d.year}")
    return cells.assign(joined=dates, fee=cells["fee"].astype(float).map("{:.2f}".format))


@pytest.mark.parametrize("has_id", [True, False])
@pytest.mark.parametrize(
    "transform",
    [
        reformat_like_spreadsheet,
        lambda cells: cells.rename(columns={"fee": "Price", "plan": "tier"}),
        lambda cells: cells.drop(columns=["plan", "joined"]),
        lambda cells: cells.iloc[:, ::-1].assign(remark="new"),
        lambda cells: cells.assign(fee=cells["fee"].astype(float) * 1.1),
        lambda cells: cells.assign(plan=cells["plan"].str.upper()),
    ],
    ids=["saved", "renamed", "deleted", "moved", "recomputed", "capitals"],
)
def test_journal_transformed_table_keeps_labels_on_their_rows(transform, has_id):
    y_true = write_input_table()
    edit_table(INPUT_PATH, lambda cells: cells.drop(columns=[] if has_id else "ref"))
    with open_review_session() as session:
        rows = answer_questions(session, 30, y_true)
    edit_table(INPUT_PATH, lambda cells: transform(cells)[::-1])
    summary = run_labeling(INPUT_PATH)
    labels = read_text_frame(summary.output)["y"][::-1].reset_index(drop=True)
    assert labels[labels != ""].to_dict() == dict(zip(rows, y_true[rows], strict=True))
    assert summary.accuracy.n == 30 and not any("Not used" in note for note in summary.notes)


def test_journal_renamed_target_keeps_only_its_annotations():
    y_true = write_input_table()
    with open_review_session() as session:
        answer_questions(session, 5, y_true)
    with open_review_session(target="topic") as session:
        answer_questions(session, 3, y_true)
    edit_table(INPUT_PATH, lambda cells: cells.rename(columns={"y": "churn"}))
    for target, n_labels in {"churn": 5, "topic": 3, "plan": 200}.items():
        store = load_annotations(Path(INPUT_PATH), target, ReadOptions(), allow_new_target=True)
        assert len(store.labels) == n_labels
    assert {label.name for label in store.labels.values()} == {"basic", "plus", "pro"}


@pytest.mark.parametrize("column", ["ref", "x", "plan"])
def test_journal_edited_row_is_matched_and_deleted_row_is_reported(column):
    y_true = write_input_table()
    with open_review_session() as session:
        edited_row, deleted_row, *_ = answer_questions(session, 12, y_true)
    set_csv_cells(INPUT_PATH, column, edited_row, "7")
    set_csv_cells(INPUT_PATH, ["ref", "x", "fee"], deleted_row, ["1", "2", "3"])
    summary = run_labeling(INPUT_PATH)
    assert read_text_frame(summary.output)["y"][[edited_row, deleted_row]].tolist() == [
        y_true[edited_row],
        "",
    ]
    assert f"line {deleted_row + 2} ({y_true[deleted_row]})" in summary.notes[0]


def test_journal_new_table_under_old_name_gets_no_annotations():
    y_true = write_input_table()
    with open_review_session() as session:
        answer_questions(session, 30, y_true)
        finish_session(session)
    write_input_table(n_labeled=10, seed=1)
    summary = run_labeling(INPUT_PATH)
    assert sum(summary.given.values()) == 10 and len(read_labels("t.labeled.kept-1.csv")) == 30


def test_journal_equal_rows_keep_their_annotations():
    pd.DataFrame({"w": "a", "x": [1, 2, 3] * 10, "y": None}).to_csv(INPUT_PATH, index=False)
    with open_review_session() as session:
        for row, label in [(0, "p"), (3, "q"), (27, "r")]:
            session.annotate_row(row, label)
        finish_session(session)
    for path in (INPUT_PATH, FIRST_OUTPUT):
        edit_table(path, lambda cells: cells.sample(frac=1, random_state=cells.shape[1]))
        assert read_text_frame(run_labeling(INPUT_PATH).output).query("y != ''").groupby("y")[
            "x"
        ].sum().to_dict() == dict.fromkeys("pqr", "1")


@pytest.mark.parametrize("corrupt_file", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_journal_deleted_during_session_is_rewritten(corrupt_file):
    y_true = write_input_table()
    with open_review_session() as session:
        answer_questions(session, 3, y_true)
        corrupt_file(JOURNAL_PATH)
        answer_questions(session, 2, y_true)
    with open_review_session() as session:
        assert len(session.labels) == 5
        corrupt_file(JOURNAL_PATH)
        assert len(read_labels(finish_session(session).output)) == 5


def test_journal_trailing_zero_bytes_lose_no_annotation():
    y_true = write_input_table()
    with open_review_session() as session:
        answer_questions(session, 3, y_true)
    JOURNAL_PATH.write_bytes(JOURNAL_PATH.read_bytes().rstrip() + bytes(200))
    for n_labels in (3, 4):
        with open_review_session() as session:
            assert len(session.labels) == n_labels
            answer_questions(session, 1, y_true)


def test_annotate_row_stale_previous_label_raises_and_changes_nothing():
    write_input_table()
    with open_review_session() as session:
        session.annotate_row(row := session.get_question().row, "yes")
        for label in ("no", "yes", None):
            with pytest.raises(ConcurrentModificationError, match="was labelled 'yes'"):
                session.annotate_row(row, label)
        assert session.labels == {row: "yes"} and session.get_question().row != row
        assert not session.store.labels[row].is_confirmed


def test_finish_file_saved_before_is_included_and_during_is_reported():
    y_true = write_input_table()
    with open_review_session() as session:
        answer_questions(session, 6, y_true)
        edit_table(
            INPUT_PATH, lambda cells: pd.concat([cells[:1].assign(ref="1", x="9", y="new"), cells])
        )
        with session.open_run(None) as run:
            answer_questions(session, 1, y_true)
            set_csv_cells(INPUT_PATH, "y", 0, "newer")
            summary = write_run(run)
    assert len(read_labels(FIRST_OUTPUT)) == 7 and read_labels(FIRST_OUTPUT)["1"] == "new"
    assert any("t.csv was saved again" in note for note in summary.notes)
    assert (
        sum(run_labeling(INPUT_PATH).given.values()) == 8
    )  # This includes the concurrent annotation.


def open_and_close_session(path):
    with open_review_session(path):
        pass


@pytest.mark.parametrize("intermediate_action", [run_labeling, open_and_close_session])
@pytest.mark.parametrize("path", [INPUT_PATH, FIRST_OUTPUT])
def test_merge_reverted_file_edit_overrides_page_annotation(path, intermediate_action):
    write_input_table(n_labeled=20)
    run_labeling(INPUT_PATH)
    previous_label = read_text_frame(INPUT_PATH)["y"][0]
    with open_review_session(path) as session:
        session.annotate_row(0, flip_label(previous_label), previous_label)
    set_csv_cells(path, "y", 0, flip_label(previous_label))
    intermediate_action(path)
    set_csv_cells(path, "y", 0, previous_label)
    summary = run_labeling(path)
    assert read_text_frame(summary.output)["y"][0] == previous_label


def test_merge_annotation_undone_after_finish_stays_undone():
    y_true = write_input_table()
    with open_review_session() as session:
        *_, last = answer_questions(session, 6, y_true)
        finish_session(session)
    with open_review_session() as session:
        session.undo(session.last_change.id)
    assert read_text_frame(run_labeling(INPUT_PATH).output)["y"][last] == ""


def test_merge_label_cleared_in_input_is_not_restored_from_output():
    write_input_table(n_labeled=20)
    run_labeling(INPUT_PATH)
    set_csv_cells(INPUT_PATH, "y", 3, "")
    assert sum(run_labeling(INPUT_PATH).given.values()) == 19


def test_provenance_correct_labels_agreeing_with_model_are_not_copied(fits):
    y_true = create_sampled_outputs(separation=4)
    rows = read_text_frame(SECOND_OUTPUT).query("y == ''").index[:100]
    assert (read_text_frame(SECOND_OUTPUT)["comet_label"][rows] == y_true[rows]).mean() >= 0.95
    set_csv_cells(SECOND_OUTPUT, "y", rows, y_true[rows])
    summary = run_labeling(SECOND_OUTPUT)
    assert (summary.n_copied, len(fits.last.training_labels), summary.n_reviewed) == (0, 160, 100)


def test_provenance_copied_changed_to_checked_is_used_for_training(fits):
    create_sampled_outputs()
    edit_table(SECOND_OUTPUT, lambda cells: cells.assign(y=cells["comet_label"]))
    third = run_labeling(SECOND_OUTPUT)
    assert third.n_copied == 540 and "change 'copied' to 'checked'" in " ".join(str(third).split())
    edit_table(third.output, lambda cells: cells.replace("copied", "checked"))
    assert run_labeling(third.output).n_copied == 0 and len(fits.last.training_labels) == 600


def test_learn_from_includes_outputs_and_journal_of_auxiliary_file():
    y_true = write_input_table(n_labeled=10)
    run_labeling(INPUT_PATH)
    set_csv_cells(FIRST_OUTPUT, "y", 50, y_true[50])
    with open_review_session() as session:
        run_refit(session)
        answer_questions(session, 4, y_true)
    write_input_table(seed=1, path="june.csv")
    assert run_labeling("june.csv", learn_from=[INPUT_PATH]).learnt_from == {INPUT_PATH: 15}


def test_load_unreadable_output_is_reported():
    write_input_table(n_labeled=10)
    run_labeling(INPUT_PATH)
    Path(SECOND_OUTPUT).write_text('x,y\n1,"open')
    assert "t.labeled-2.csv may be missing" in run_labeling(INPUT_PATH).notes[0]


def test_load_output_of_future_version_raises():
    write_input_table(n_labeled=10)
    run_labeling(INPUT_PATH)
    Path(FIRST_OUTPUT).write_text(Path(FIRST_OUTPUT).read_text().replace("ck4.", "ck5."))
    with pytest.raises(ValueError, match="later release"):
        label_file(FIRST_OUTPUT, "y")
