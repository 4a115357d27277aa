"""Accuracy is estimated only from unassisted annotations, and only for the rows they represent."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from comet_torch import LabelOptions, label_file
from comet_torch.labeling.fit import LabelIssue
from comet_torch.models.dataset import SamplingMethod
from tests.annotations.user_actions import (
    FIRST_OUTPUT,
    INPUT_PATH,
    SECOND_OUTPUT,
    answer_questions,
    create_sampled_outputs,
    edit_table,
    finish_session,
    flip_label,
    label_marked_rows,
    open_review_session,
    run_labeling,
    write_input_table,
)
from tests.fake_model import run_refit
from tests.sample_files import read_text_frame, set_csv_cells

pytestmark = pytest.mark.usefixtures("fits")
USER_COLUMNS = ["ref", "x", "fee", "joined", "plan"]


def parse_confidence(cells):
    return cells["comet_confidence"].astype(float)


def copy_without_related_files(path):
    """Copy `path` to an empty directory, as if it had been sent to another user."""
    Path("mailed").mkdir()
    return Path(path).copy_into("mailed")


@pytest.mark.parametrize(
    "transform",
    [
        lambda df: df.rename(columns={"comet_label": "prediction", "comet_source": "origin"}),
        lambda df: df.rename(columns=lambda name: name.removeprefix("comet_")),
        lambda df: df.assign(
            final=df["comet_label"], p=df["comet_proba_yes"], s=df["comet_source"]
        ),
        lambda df: df.assign(final=df["comet_label"].mask(df.index % 30 == 0, "no")),
        lambda df: df.assign(flag=(df["comet_label"] == "yes").astype(int)),
        lambda df: df.assign(percent=(100 * parse_confidence(df)).round().astype(int)),
        lambda df: df.assign(plan2=df["comet_label"].map({"yes": "Churned", "no": "Stayed"})),
        lambda df: df[[*USER_COLUMNS, "y"]].assign(guess=df["comet_label"], p=df["comet_proba_no"]),
    ],
    ids=["renamed", "all renamed", "copied", "corrected", "0 or 1", "percent", "words", "alone"],
)
def test_derived_columns_under_any_name_are_excluded(transform, fits):
    create_sampled_outputs(probabilities=True)
    edit_table(SECOND_OUTPUT, transform)
    summary = run_labeling(copy_without_related_files(SECOND_OUTPUT))
    assert list(fits.last.X.dropna(axis=1, how="all")) == USER_COLUMNS
    assert "written by this tool" in summary.columns_left_out.values()
    run_labeling(summary.output)
    assert list(fits.last.X) == USER_COLUMNS


@pytest.mark.parametrize("classes", ["a", "abc"])
def test_derived_columns_renamed_probabilities_with_few_labels_are_excluded(classes, fits):
    x = np.linspace(0, 4, 70).round(3)
    y = dict(zip([0, 5, 30, 40, 65], "aabbc", strict=True))
    pd.DataFrame({"x": x, "y": pd.Series(y).reindex(range(70))}).to_csv(INPUT_PATH, index=False)
    run_labeling(INPUT_PATH, probabilities=True)
    edit_table(
        FIRST_OUTPUT,
        lambda df: df.rename(columns={f"comet_proba_{name}": name for name in classes}),
    )
    run_labeling(FIRST_OUTPUT)
    assert list(fits.last.X.dropna(axis=1, how="all")) == ["x"]


def test_derived_columns_predictive_user_columns_are_kept(fits):
    y_true = create_sampled_outputs()
    noisy = np.where(np.arange(600) % 8 == 0, "no", y_true)
    edit_table(
        SECOND_OUTPUT,
        lambda df: df.rename(columns={"x": "score"}).assign(
            old=noisy, z=df["x"].astype(float) ** 2
        ),
    )
    run_labeling(SECOND_OUTPUT)
    assert {"score", "old", "z"} < set(fits.last.X)


@pytest.mark.parametrize("is_isolated", [False, True])
@pytest.mark.parametrize(
    "transform",
    [
        lambda df: df[(parse_confidence(df) < 0.9) | (df["y"] != "")],
        lambda df: df[(df["comet_label"] == "yes") | (df["y"] != "")],
        lambda df: df[df["comet_label"] == "yes"],
        lambda df: pd.concat([df, df[USER_COLUMNS][:60].assign(ref=range(60), x=9)]),
        lambda df: df[(df["y"] == "") | ((df["x"].astype(float) > 1) == (df["y"] == "yes"))],
    ],
    ids=["confident rows", "one class", "one class of all", "new rows", "wrong labels"],
)
def test_sample_biased_table_change_invalidates_estimate(transform, is_isolated):
    y_true = create_sampled_outputs()
    edit_table(SECOND_OUTPUT, transform)
    set_csv_cells(
        SECOND_OUTPUT, "y", read_text_frame(SECOND_OUTPUT).query("y != ''").index[0], "no"
    )
    summary = run_labeling(
        copy_without_related_files(SECOND_OUTPUT) if is_isolated else SECOND_OUTPUT,
        min_accuracy=0.6,
    )
    assert summary.accuracy is None and not any(summary.added.values())
    assert "no longer stand" in summary.accuracy_note and len(summary.sample_rows) == 40
    assert run_labeling(summary.output).accuracy is None
    label_marked_rows(summary.output, np.resize(y_true, 700))
    assert run_labeling(summary.output).accuracy.n == 40


@pytest.mark.parametrize(
    "transform",
    [
        lambda df: df.sort_values("comet_confidence"),
        lambda df: df.sample(frac=0.8, random_state=0),
        lambda df: pd.concat([df[:-3], df[USER_COLUMNS][:3].assign(ref=range(3))]),
        lambda df: df.drop(columns=["comet_review", "comet_source", "comet_confidence"]),
        lambda df: df.replace({"yes": "churned"}),
        lambda df: df.assign(y=df["y"].replace({"yes": "churned"})),
    ],
    ids=["sorted", "subsampled", "a few", "columns", "renamed class", "in the target alone"],
)
def test_sample_unbiased_table_change_keeps_estimate(transform, fits):
    create_sampled_outputs()
    edit_table(SECOND_OUTPUT, transform)
    summary = run_labeling(SECOND_OUTPUT)
    assert summary.accuracy.n == sum(summary.given.values()) and summary.accuracy.accuracy > 0.7
    assert (fits.last.initial_class_indices == fits.last.labels.class_indices).all()


def test_sample_small_changes_accumulate_until_invalid():
    create_sampled_outputs()
    path, has_estimate = SECOND_OUTPUT, []
    for number in range(3):
        edit_table(
            path,
            lambda df, n=number: pd.concat(
                [df, df[USER_COLUMNS][:12].assign(ref=np.arange(12) + 20 * n)]
            ),
        )
        summary = run_labeling(path)
        path = summary.output
        has_estimate.append(bool(summary.accuracy))
    assert has_estimate == [True, False, False]


def test_page_sample_rows_added_to_input_invalidate_estimate():
    y_true = write_input_table()
    with open_review_session() as session:
        answer_questions(session, 30, y_true)
    edit_table(INPUT_PATH, lambda df: pd.concat([df, df[:40].assign(ref=range(40), x=9)]))
    assert run_labeling(INPUT_PATH).accuracy is None


def test_min_accuracy_on_previously_rejected_rows_keeps_none():
    create_sampled_outputs(n_sampled=150, min_accuracy=0.85)
    edit_table(SECOND_OUTPUT, lambda cells: cells[cells["comet_source"] != "predicted"])
    assert len(read_text_frame(SECOND_OUTPUT)) < 450
    assert not any(run_labeling(SECOND_OUTPUT, min_accuracy=0.85).added.values())


@pytest.mark.parametrize("path", [SECOND_OUTPUT, INPUT_PATH])
def test_pasted_predictions_are_excluded_from_training_and_estimate(path, fits):
    create_sampled_outputs()
    predictions = read_text_frame(SECOND_OUTPUT)["comet_label"]
    edit_table(
        path, lambda cells: cells.assign(y=predictions.where(cells.index % 2 == 0, cells["y"]))
    )
    output = run_labeling(path, output="next.csv").output
    edit_table(output, lambda cells: cells.drop(columns="comet_review"))
    summary = run_labeling(output)
    assert len(fits.last.training_labels) == 60 and summary.n_copied > 250
    assert summary.accuracy is None


def test_pasted_predictions_on_review_rows_are_copied():
    write_input_table(600, n_labeled=60, separation=0.8)
    run_labeling(INPUT_PATH, review=60, sampled=True)
    label_marked_rows(FIRST_OUTPUT, read_text_frame(FIRST_OUTPUT)["comet_label"].to_numpy())
    assert run_labeling(FIRST_OUTPUT).n_copied == 60


def test_concatenated_outputs_count_rows_once_and_report_conflicts():
    y_true = write_input_table()
    run_labeling(INPUT_PATH, sample=40)
    cells = read_text_frame(FIRST_OUTPUT)
    rows = cells.query("comet_review == 'sample'").index
    first_copy, second_copy = (
        cells.assign(y=pd.Series(y_true)[part]) for part in (rows[:25], rows[15:])
    )
    pd.concat([first_copy, second_copy]).to_csv(FIRST_OUTPUT, index=False)
    summary = run_labeling(FIRST_OUTPUT, review=30)
    output = read_text_frame(SECOND_OUTPUT).drop(columns=["comet_check", "comet_progress"])
    assert summary.accuracy.n == 40 and output[:200].equals(output[200:].reset_index(drop=True))
    assert not set(rows + 2) & {*summary.review_rows, *summary.sample_rows}
    assert run_labeling(SECOND_OUTPUT).accuracy.n == 40
    for path in Path().glob("t.labeled-*"):
        path.unlink()
    set_csv_cells(FIRST_OUTPUT, "y", rows[20], flip_label(y_true[rows[20]]))
    with pytest.raises(ValueError, match=f"disagree on line {rows[20] + 2} "):
        run_labeling(FIRST_OUTPUT)


def test_concatenated_input_counts_rows_once():
    write_input_table(n_labeled=50)
    edit_table(INPUT_PATH, lambda cells: pd.concat([cells, cells]))
    assert run_labeling(INPUT_PATH).accuracy.n == 50


def test_estimate_after_corrections_uses_first_annotation(fits):
    create_sampled_outputs()
    before = run_labeling(SECOND_OUTPUT)
    rows = np.array(before.doubtful_rows) - 2
    set_csv_cells(
        SECOND_OUTPUT, "y", rows, read_text_frame(SECOND_OUTPUT)["y"][rows].map(flip_label)
    )
    summary = run_labeling(run_labeling(SECOND_OUTPUT).output)
    assert (
        (fits.last.initial_class_indices != fits.last.labels.class_indices).sum() == len(rows) > 1
    )
    assert summary.per_class["yes"].recall.n == before.per_class["yes"].recall.n
    assert summary.confusion["yes"]["no"] + summary.confusion["no"]["yes"] >= len(rows)


def test_estimate_after_page_corrections_and_undo_uses_first_annotation(fits):
    y_true = write_input_table()
    with open_review_session() as session:
        corrected, *_, undone = answer_questions(session, 25, y_true)
        run_refit(session)
        issue = LabelIssue(undone, y_true[undone], flip_label(y_true[undone]), 1)
        object.__setattr__(session.latest_fit.fit, "label_issues", [issue])
        session.reveal_label_issues()
        session.undo(session.last_change.id)
        assert (session.get_question().row, session.get_question().is_sample) == (undone, False)
        session.annotate_row(undone, flip_label(y_true[undone]))
        session.annotate_row(corrected, flip_label(y_true[corrected]), y_true[corrected])
        finish_session(session)
    changed = np.flatnonzero(fits.last.initial_class_indices != fits.last.labels.class_indices)
    assert changed.tolist() == sorted([corrected, undone]) and fits.last.sampled_mask.sum() == 25


def test_estimate_user_selected_labels_give_no_threshold_until_sampled():
    y_true = write_input_table(600, n_labeled=100, separation=4)
    unverified = run_labeling(INPUT_PATH, min_accuracy=0.9)
    assert unverified.accuracy.basis == "own labels" and "your own 100 labels" in " ".join(
        str(unverified).split()
    )
    assert len(unverified.sample_rows) == 20 and not any(unverified.added.values())
    label_marked_rows(FIRST_OUTPUT, y_true)
    confirmed = run_labeling(FIRST_OUTPUT, min_accuracy=0.9)
    assert (confirmed.accuracy.basis, confirmed.accuracy.n) == ("sample", 120)
    assert any(confirmed.added.values()) and not confirmed.sample_rows


def test_estimate_declared_random_labels_persist_in_outputs():
    write_input_table(n_labeled=100)
    declared = run_labeling(INPUT_PATH, sampled=True)
    assert declared.accuracy.basis == run_labeling(FIRST_OUTPUT).accuracy.basis == "sample"
    assert not declared.sample_rows and run_labeling(INPUT_PATH).accuracy.basis == "own labels"


def test_estimate_too_few_sampled_rows_is_none():
    y_true = write_input_table()
    with open_review_session() as session:
        answer_questions(session, 19, y_true)
    summary = run_labeling(INPUT_PATH)
    assert summary.accuracy is None and "19 of 20 random rows done" in summary.accuracy_note


def test_estimate_unfinished_sample_counts_as_user_selected_until_finished(fits):
    y_true = write_input_table()
    run_labeling(INPUT_PATH, sample=60)
    rows = read_text_frame(FIRST_OUTPUT).query("comet_review == 'sample'").index[:30]
    set_csv_cells(FIRST_OUTPUT, "y", rows, y_true[rows])
    summary = run_labeling(FIRST_OUTPUT)
    assert (len(summary.sample_rows), summary.accuracy.n) == (30, 30)
    assert summary.accuracy.basis == "own labels"
    label_marked_rows(SECOND_OUTPUT, y_true)
    run_labeling(run_labeling(SECOND_OUTPUT, sample=50).output)
    assert (fits.last.sampling_methods == SamplingMethod.RANDOM).sum() == 60


def test_estimate_auxiliary_labels_are_not_counted():
    write_input_table(n_labeled=200, path="may.csv", seed=1)
    write_input_table(n_labeled=5)
    summary = run_labeling(INPUT_PATH, learn_from=["may.csv"], min_accuracy=0.9)
    assert summary.accuracy is None and len(summary.sample_rows) == 40
    assert sum(summary.given.values()) == 5


def test_summary_threshold_dropping_a_class_reports_it_and_kept_accuracy():
    y_true = write_input_table(600, n_labeled=300, separation=3)
    rare = np.flatnonzero(y_true == "no")[::6]
    set_csv_cells(INPUT_PATH, "x", rare, "-0.4")
    set_csv_cells(INPUT_PATH, "y", rare[rare < 300], "rare")
    summary = run_labeling(INPUT_PATH, sampled=True, min_accuracy=0.9)
    text = " ".join(str(summary).split())
    [dropped_class] = [
        n for n, df in summary.per_class.items() if df.n_predicted and not summary.added[n]
    ]
    assert f"No row was kept as {dropped_class!r}" in text
    assert f"Accuracy expect {summary.accuracy_kept.percent}" in text


def test_probabilities_renamed_classes_reuse_their_columns():
    write_input_table(n_labeled=40)
    run_labeling(INPUT_PATH, probabilities=True)
    edit_table(FIRST_OUTPUT, lambda cells: cells.assign(y=cells["y"].str.upper()))
    proba = read_text_frame(run_labeling(FIRST_OUTPUT).output).filter(like="comet_proba")
    assert proba.shape[1] == 2 and (proba != "").all(axis=None)


def test_estimate_other_target_ignores_stored_annotations(fits):
    y_true = write_input_table(n_labeled=60)
    edit_table(INPUT_PATH, lambda df: df.assign(z=df["y"].mask(df.index < 10, "yes")))
    run_labeling(INPUT_PATH, sampled=True)
    for path in (INPUT_PATH, FIRST_OUTPUT):
        summary = label_file(path, "z", LabelOptions(output=f"z-{path}", ignore=["y"]))
        assert summary.accuracy.basis == "own labels" and "no" in y_true[:10]
        assert (fits.last.initial_class_indices == fits.last.labels.class_indices).all()
