"""Tests of the suites, and of loading and generating their tables."""

import numpy as np

from comet_torch.training.datasets import (
    Dataset,
    generate_synthetic_table,
    list_synthetic_datasets,
    load_dataset,
    load_suite,
)
from tests.samples import make_table


def test_synthetic_table_changed_torch_defaults_is_unchanged(changed_torch_defaults):
    [dataset] = list_synthetic_datasets(1)
    with changed_torch_defaults():
        X, y = generate_synthetic_table(dataset)
    expected_X, expected_y = generate_synthetic_table(dataset)
    assert X.equals(expected_X) and y.equals(expected_y)


def test_suites_study_and_tuning_share_no_family():
    study, tuning = load_suite("study"), load_suite("tuning")
    assert (len(study), len(tuning), len(load_suite("all"))) == (35, 57, 101)
    assert not {dataset.family for dataset in study} & {dataset.family for dataset in tuning}


def test_load_dataset_multiclass_becomes_most_frequent_against_rest():
    X = make_table(30)[0]
    labels = X["x0"].map(str).where(X.index < 0, np.repeat(["9", "10", "2"], [12, 12, 6]))
    frame, class_indices = load_dataset(lambda _: (X, labels), Dataset("t", "t", drop=("x1",)))
    assert class_indices.tolist() == [0] * 12 + [1] * 12 + [0] * 6
    assert "x1" not in frame
