"""A column of the user's is not taken for a derived one on the evidence of a few rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from comet_torch.annotations.loading import load_annotations
from comet_torch.io.options import ReadOptions
from tests.annotations.user_actions import FIRST_OUTPUT, INPUT_PATH, edit_table, run_labeling

pytestmark = pytest.mark.usefixtures("fits")
LABEL_COUNT = 100


def write_binary_table(unlabeled_count, column_count=30, positive_rate=0.5, separation=2):
    """Write a table of the classes 0 and 1, with a noisy `x` and random columns of 0 and 1."""
    rng, row_count = np.random.default_rng(unlabeled_count), LABEL_COUNT + unlabeled_count
    bits = (rng.random((row_count, column_count + 1)) < positive_rate).astype(int)
    frame = pd.DataFrame(bits[:, 1:]).add_prefix("bit")
    frame["x"] = rng.normal(separation * bits[:, 0]).round(3)
    frame["y"] = pd.Series(bits[:LABEL_COUNT, 0], dtype="Int64")
    frame.to_csv(INPUT_PATH, index=False)


def find_derived_columns(path):
    return load_annotations(Path(path), "y", ReadOptions()).file.derived_columns


@pytest.mark.parametrize("unlabeled_count", range(1, 7))
def test_derived_columns_binary_columns_with_few_unlabeled_rows_are_kept(unlabeled_count):
    write_binary_table(unlabeled_count)
    assert find_derived_columns(INPUT_PATH) == []
    assert find_derived_columns(run_labeling(INPUT_PATH).output) == []


def test_derived_columns_sparse_columns_agreeing_with_imbalanced_labels_are_kept():
    """The snapshot does not list this many columns, so each of them is tested as a new one."""
    write_binary_table(unlabeled_count=50, column_count=110, positive_rate=0.04, separation=6)
    assert find_derived_columns(run_labeling(INPUT_PATH).output) == []


@pytest.mark.parametrize("unlabeled_count", [1, 3])
def test_derived_columns_renamed_with_few_unlabeled_rows_are_found(unlabeled_count):
    write_binary_table(unlabeled_count)
    run_labeling(INPUT_PATH, probabilities=True)
    new_names = {"comet_label": "prediction", "comet_proba_1": "score"}
    edit_table(FIRST_OUTPUT, lambda cells: cells.rename(columns=new_names))
    assert find_derived_columns(FIRST_OUTPUT) == ["prediction", "score"]


def test_derived_columns_renamed_confidence_with_later_labels_is_found():
    """The confidence is 1 on the first six labels only, since five more were entered later."""
    frame = pd.DataFrame(np.random.default_rng(0).uniform(0.5, 0.99, (60, 2)), columns=["x", "old"])
    frame.loc[:5, "old"] = 1
    frame.assign(y=pd.Series(list("abababababa"))).to_csv(INPUT_PATH, index=False)
    assert find_derived_columns(INPUT_PATH) == ["old"]
