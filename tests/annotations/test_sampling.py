"""Sampled rows show no prediction, and every interface expires a sample by the same rule."""

import numpy as np
import pytest

from comet_torch import Labeler
from comet_torch.models.dataset import SamplingMethod
from tests.annotations.user_actions import (
    FIRST_OUTPUT,
    INPUT_PATH,
    SECOND_OUTPUT,
    answer_questions,
    create_sampled_outputs,
    finish_session,
    label_marked_rows,
    open_review_session,
    run_labeling,
    write_input_table,
)
from tests.sample_files import read_text_frame, run_label_command, set_csv_cells

pytestmark = pytest.mark.usefixtures("fits")
PREDICTION_COLUMNS = "comet_(label|confidence|source|reason|proba_)"


def get_marked_rows(path):
    cells = read_text_frame(path)
    return cells.index[cells.get("comet_review", "") == np.full(len(cells), "sample")]


def get_unlabeled_rows(path):
    return read_text_frame(path).query("y == ''").index


@pytest.mark.parametrize(
    "options", [{"sample": 30}, {"review": 30}, {"min_accuracy": 0.5}, {"by": "plan"}]
)
def test_output_sampled_rows_have_no_prediction_until_labeled(options, monkeypatch):
    monkeypatch.setattr(
        "comet_torch.labeling.result.explain_rows", lambda *_: {"reason": "rather than no"}
    )
    y_true = write_input_table(n_labeled=30)
    summary = run_labeling(INPUT_PATH, probabilities=True, explain=True, **options)
    rows, predictions = (
        get_marked_rows(FIRST_OUTPUT),
        read_text_frame(FIRST_OUTPUT).filter(regex=PREDICTION_COLUMNS),
    )
    assert len(rows) == len(summary.sample_rows) >= 20 and predictions.shape[1] == 6
    assert (predictions.loc[rows] == "").all(axis=None)
    assert (predictions.drop(rows)["comet_confidence"] != "").all()
    assert (
        read_text_frame(FIRST_OUTPUT)["comet_check"][rows]
        .str.fullmatch(r"ck4\.\d+\.\.sample.*")
        .all()
    )
    n_labeled = sum(summary.given.values()) + sum(summary.added.values())
    assert n_labeled + summary.n_left_blank == summary.n_rows

    set_csv_cells(FIRST_OUTPUT, "y", rows[:5], y_true[rows[:5]])
    run_labeling(FIRST_OUTPUT)
    assert read_text_frame(SECOND_OUTPUT)["comet_label"][rows].tolist() == [
        *y_true[rows[:5]],
        *[""] * len(rows[5:]),
    ]


@pytest.mark.parametrize("n_labeled_rows", [5, 60])
def test_run_without_options_marks_no_row_and_labels_all(n_labeled_rows):
    write_input_table(n_labeled=n_labeled_rows)
    summary = run_labeling(INPUT_PATH)
    assert not summary.sample_rows and (read_text_frame(FIRST_OUTPUT)["comet_label"] != "").all()


def test_unassisted_sample_agreeing_with_model_is_not_copied(fits):
    write_input_table(600, n_labeled=30, separation=0.8)
    predictions = read_text_frame(run_labeling(INPUT_PATH).output)["comet_label"].to_numpy()
    run_labeling(INPUT_PATH, sample=100)
    label_marked_rows(FIRST_OUTPUT, predictions)
    summary = run_labeling(FIRST_OUTPUT)
    assert (summary.n_copied, len(fits.last.training_labels), summary.accuracy.basis) == (
        0,
        130,
        "sample",
    )


def test_reviewed_rows_agreeing_with_uncalibrated_model_are_used_for_training(fits):
    write_input_table(600, n_labeled=10, separation=0.8)
    run_labeling(INPUT_PATH, review=80)
    rows = label_marked_rows(
        FIRST_OUTPUT, read_text_frame(FIRST_OUTPUT)["comet_label"].to_numpy(), marks=["review"]
    )
    assert (run_labeling(FIRST_OUTPUT).n_copied, len(fits.last.training_labels)) == (
        0,
        10 + len(rows),
    )


@pytest.mark.parametrize("next_path", [INPUT_PATH, FIRST_OUTPUT, SECOND_OUTPUT])
def test_sample_zero_drops_unfinished_sample_permanently(next_path, fits):
    y_true = write_input_table()
    run_labeling(INPUT_PATH, sample=60)
    rows = get_marked_rows(FIRST_OUTPUT)[:30]
    set_csv_cells(FIRST_OUTPUT, "y", rows, y_true[rows])
    for summary in [
        run_labeling(FIRST_OUTPUT, sample=0),
        run_labeling(next_path, output="next.csv"),
    ]:
        assert (
            not summary.sample_rows and (read_text_frame(summary.output)["comet_label"] != "").all()
        )
        assert (summary.accuracy.n, summary.accuracy.basis) == (30, "own labels")
    assert not fits.last.sampled_mask.any()
    label_marked_rows(run_labeling("next.csv", sample=40).output, y_true)
    run_labeling("next.labeled.csv")
    assert (fits.last.sampling_methods == SamplingMethod.RANDOM).sum() == 40


def test_sample_zero_keeps_a_nearly_finished_sample():
    y_true = write_input_table()
    run_labeling(INPUT_PATH, sample=40)
    rows = get_marked_rows(FIRST_OUTPUT)[:38]
    set_csv_cells(FIRST_OUTPUT, "y", rows, y_true[rows])
    summary = run_labeling(FIRST_OUTPUT, sample=0, review=10, min_accuracy=0.5)
    assert (summary.accuracy.basis, summary.sample_rows) == ("sample", [])


def test_sample_zero_on_the_command_line_clears_rows_skipped_on_the_page():
    write_input_table(n_labeled=30)
    read_text_frame(INPUT_PATH).rename(columns={"y": "churn"}).to_csv(INPUT_PATH, index=False)
    with open_review_session(target="churn") as session:
        session.annotate_row(skipped_row := session.get_question().row, None)
    assert run_label_command(INPUT_PATH) == 0 and get_marked_rows(FIRST_OUTPUT).tolist() == [
        skipped_row
    ]
    assert (
        run_label_command(INPUT_PATH, "--force", "--sample", 0)
        == run_label_command(FIRST_OUTPUT)
        == 0
    )
    assert get_marked_rows(FIRST_OUTPUT).empty and get_marked_rows(SECOND_OUTPUT).empty


def test_smaller_sample_size_keeps_the_rest_of_a_begun_sample():
    y_true = write_input_table()
    run_labeling(INPUT_PATH, sample=60)
    rows = get_marked_rows(FIRST_OUTPUT)
    set_csv_cells(FIRST_OUTPUT, "y", rows[:30], y_true[rows[:30]])
    assert get_marked_rows(run_labeling(FIRST_OUTPUT, sample=5).output).equals(rows[30:])


@pytest.mark.parametrize(("n_selected", "is_valid"), [(8, True), (20, False), (380, False)])
@pytest.mark.parametrize("origin", ["declared", "page", "output"])
@pytest.mark.parametrize("interface", ["page", "labeler", "spreadsheet"])
def test_sample_expiry_is_the_same_in_every_interface(interface, origin, n_selected, is_valid):
    y_true, options = write_input_table(500, n_labeled=60 if origin == "declared" else 0), {}
    if origin == "declared":
        options = {"sampled": True}
    elif origin == "page":
        with open_review_session() as session:
            answer_questions(session, 60, y_true)
    else:
        label_marked_rows(run_labeling(INPUT_PATH, sample=60).output, y_true)
    rows = get_unlabeled_rows(run_labeling(INPUT_PATH, **options).output)[:n_selected].tolist()
    if interface == "page":
        with open_review_session(**options) as session:
            session.annotate_rows({row: y_true[row] for row in rows}, {})
            assert bool(session.store.n_sampled) == is_valid
            summary = finish_session(session)
    elif interface == "labeler":
        with Labeler(INPUT_PATH, "y", **options) as labeler:
            for row in rows[:30]:
                labeler.answer(row, y_true[row])
            summary = labeler.summary()
    else:
        set_csv_cells(FIRST_OUTPUT, "y", rows, y_true[rows])
        summary = run_labeling(FIRST_OUTPUT)
    assert bool(summary.accuracy) == bool(run_labeling(INPUT_PATH, **options).accuracy) == is_valid


@pytest.mark.parametrize("path", [SECOND_OUTPUT, INPUT_PATH])
def test_sample_expires_when_most_confident_rows_are_labeled_in_either_file(path, fits):
    y_true = create_sampled_outputs()
    rows = read_text_frame(SECOND_OUTPUT).query("y == ''")["x"].astype(float).nlargest(30).index
    set_csv_cells(path, "y", rows, y_true[rows])
    assert sum(run_labeling(path).given.values()) == 90
    assert not fits.last.sampled_mask.any()


@pytest.mark.parametrize(("selected_label", "is_valid"), [("rare", False), ("yes", True)])
def test_sample_expires_when_rare_class_is_selected_from_large_table(selected_label, is_valid):
    create_sampled_outputs(n_rows=3000)
    set_csv_cells(SECOND_OUTPUT, "y", get_unlabeled_rows(SECOND_OUTPUT)[:30], selected_label)
    assert bool(run_labeling(SECOND_OUTPUT).accuracy) == is_valid


def test_page_draws_a_valid_sample_after_the_old_one_expired():
    y_true = write_input_table(3000)
    with open_review_session() as session:
        sampled_rows = answer_questions(session, 60, y_true)
        rows = np.setdiff1d(np.arange(100), sampled_rows)[:30].tolist()
        session.annotate_rows(dict.fromkeys(rows, "rare"), {})
        assert session.store.n_sampled == 0
        answer_questions(session, 25, y_true)
        assert session.store.n_sampled == finish_session(session).accuracy.n == 25
