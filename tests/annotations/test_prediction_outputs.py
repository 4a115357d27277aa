"""Labels entered in an output of `predict` are used for training, and are never a sample."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from comet_torch import Labeler, LabelOptions, label_file
from comet_torch.io.options import ReadOptions
from comet_torch.labeling.predict import predict_file
from tests.annotations.user_actions import edit_table, open_review_session
from tests.sample_files import read_text_frame, set_csv_cells

pytestmark = pytest.mark.usefixtures("fits")
STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
SOURCE_PATH, PREDICTED_PATH = "june.csv", "june.predicted.csv"


def create_predictions(has_check=True):
    """Write PREDICTED_PATH, which has no target column. Release 0.3.0 wrote no comet_check."""
    rows = read_text_frame(STORED_DIRECTORY / "v2-model-rows.csv").filter(regex="^(?!proba)")
    pd.concat([rows] * 12).assign(x=np.linspace(0, 1, 120).round(3)).to_csv(
        SOURCE_PATH, index=False
    )
    predict_file(STORED_DIRECTORY / "v2-model.comet", Path(SOURCE_PATH), None, ReadOptions())
    if not has_check:
        edit_table(PREDICTED_PATH, lambda cells: cells.drop(columns="comet_check"))
    return read_text_frame(PREDICTED_PATH)["comet_label"]


def enter_labels(labels):
    edit_table(PREDICTED_PATH, lambda cells: cells.assign(churn=labels))


def label_predictions(path=PREDICTED_PATH, **options):
    return label_file(path, "churn", LabelOptions(force=True, **options))


@pytest.mark.parametrize("has_check", [True, False])
def test_label_prediction_output_learns_entered_labels_as_checked(has_check, fits):
    create_predictions(has_check)
    enter_labels(pd.Series(["yes", "no"] * 15))
    summary = label_predictions(sampled=True)
    assert (len(fits.last.training_labels), summary.accuracy, summary.n_copied) == (30, None, 0)
    assert set(read_text_frame(summary.output)["comet_review"][:30]) == {"checked"}
    assert any("edits of comet_label" in note for note in summary.notes) != has_check
    set_csv_cells(PREDICTED_PATH, "churn", 40, "afterwards")
    assert sum(label_predictions(summary.output).given.values()) == 31


@pytest.mark.parametrize("has_check", [True, False])
def test_label_prediction_output_with_pasted_predictions_marks_them_copied(has_check):
    predictions = create_predictions(has_check)
    enter_labels(predictions)
    assert label_predictions(sample=1).n_copied == len(predictions)


def test_label_prediction_output_without_target_learns_edits_of_comet_label(fits):
    predictions = create_predictions()
    corrections = predictions.groupby(predictions).head(2) + " corrected"
    set_csv_cells(PREDICTED_PATH, "comet_label", corrections.index, corrections)
    written = read_text_frame(label_predictions().output)["churn"]
    assert written[written != ""].to_dict() == fits.last.training_labels == corrections.to_dict()


def test_label_prediction_output_with_two_labels_in_a_row_is_refused():
    create_predictions()
    enter_labels(pd.Series(["yes", "no"]))
    set_csv_cells(PREDICTED_PATH, "comet_label", 0, "maybe")
    with pytest.raises(ValueError, match="'maybe' on line 2"):
        label_predictions()


def test_label_prediction_output_keeps_labels_that_its_source_had():
    predictions = create_predictions()
    edit_table(SOURCE_PATH, lambda cells: cells.assign(churn=predictions))
    enter_labels(predictions)
    summary = label_predictions()
    assert (summary.n_copied, summary.accuracy) == (0, None)


def test_label_prediction_output_keeps_program_labels_of_its_source_apart():
    create_predictions()
    with Labeler(SOURCE_PATH, "churn", codebook=["yes", "no"]) as labeler:
        for row, label in enumerate(["yes", "no"] * 3):
            labeler.answer(row, label, by="program" if row < 4 else "person")
        labeler.finish()
    model_path = STORED_DIRECTORY / "v2-model.comet"
    predicted = predict_file(model_path, Path("june.labeled.csv"), None, ReadOptions())
    summary = label_predictions(predicted.output_path)
    assert (summary.n_by_program, sum(summary.given.values())) == (4, 2)


@pytest.mark.parametrize("has_check", [True, False])
def test_review_prediction_output_may_start_the_target(has_check):
    create_predictions(has_check)
    with open_review_session(PREDICTED_PATH, "churn") as session:
        session.annotate_row(session.get_question().row, "yes")
        assert list(session.labels.values()) == ["yes"]


def test_labeler_prediction_frame_has_its_entered_labels(fits):
    create_predictions()
    enter_labels(pd.Series(["yes", "no"] * 3))
    with Labeler(pd.read_csv(PREDICTED_PATH), "churn") as labeler:
        labeler.finish()
    assert fits.last.training_labels == dict(enumerate(["yes", "no"] * 3))
