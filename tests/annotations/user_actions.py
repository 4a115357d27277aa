"""A table to label, and the actions of a user in a spreadsheet or a review session."""

from pathlib import Path

import numpy as np
import pandas as pd

from comet_torch import LabelOptions, label_file
from comet_torch.labeling.api import write_run
from comet_torch.labeling.session import open_session
from tests.sample_files import read_text_frame, set_csv_cells

INPUT_PATH, FIRST_OUTPUT, SECOND_OUTPUT = "t.csv", "t.labeled.csv", "t.labeled-2.csv"


def write_input_table(n_rows=200, n_labeled=0, separation=2.0, seed=0, path=INPUT_PATH):
    """Write a table whose first `n_labeled` rows have a label, and return all true labels.

    The fake model's accuracy on it is 84%, or 98% with `separation=4`.
    """
    rng = np.random.default_rng(seed)
    class_indices = rng.integers(2, size=n_rows)
    y_true = np.array(["no", "yes"], object)[class_indices]
    pd.DataFrame(
        {
            "ref": 1000 + np.arange(n_rows),
            "x": rng.normal(separation * class_indices).round(3),
            "fee": rng.uniform(5, 50, n_rows).round(1),
            "joined": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(rng.integers(300, size=n_rows), "D"),
            "plan": rng.choice(["basic", "plus", "pro"], n_rows),
            "y": np.where(np.arange(n_rows) < n_labeled, y_true, None),
        }
    ).to_csv(path, index=False)
    return y_true


def run_labeling(path, **options):
    return label_file(path, "y", LabelOptions(force=True, **options))


def edit_table(path, transform):
    transform(read_text_frame(path)).to_csv(path, index=False)


def label_marked_rows(path, y_true, marks=("sample", "review")):
    rows = read_text_frame(path).query("comet_review in @marks").index
    set_csv_cells(path, "y", rows, y_true[rows])
    return rows


def create_sampled_outputs(n_rows=600, n_sampled=60, separation=2.0, **options):
    """Write SECOND_OUTPUT with a labeled sample and predictions, and return all true labels."""
    y_true = write_input_table(n_rows, separation=separation)
    run_labeling(INPUT_PATH, sample=n_sampled)
    label_marked_rows(FIRST_OUTPUT, y_true)
    assert run_labeling(FIRST_OUTPUT, **options).accuracy.basis == "sample"
    return y_true


def open_review_session(path=INPUT_PATH, target="y", **options):
    return open_session(Path(path), target, LabelOptions(**options))


def answer_questions(session, count, y_true):
    rows = []
    for _ in range(count):
        rows.append(session.get_question().row)
        session.annotate_row(rows[-1], y_true[rows[-1]])
    return rows


def finish_session(session, min_accuracy=None):
    with session.open_run(min_accuracy) as run:
        return write_run(run)


def read_labels(path, key="ref"):
    cells = read_text_frame(path).query("y != ''")
    return dict(zip(cells[key], cells["y"], strict=True))


def flip_label(label):
    return {"yes": "no", "no": "yes"}[label]
