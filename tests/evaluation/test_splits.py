"""Tests of the evaluation protocol's splits."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from comet_torch.evaluation.splits import make_split


@given(
    st.lists(st.integers(5, 4000), min_size=2, max_size=4),
    st.sampled_from(["stratified", "random", "balanced"]),
    st.integers(0, 99),
)
def test_make_split_any_sampling_is_disjoint_capped_and_labels_each_class_twice(
    class_sizes, sampling, seed
):
    y_true = np.repeat(np.arange(len(class_sizes) + 1), [200, *class_sizes])
    split = make_split(pd.DataFrame({"row": range(len(y_true))}), y_true, seed, 100, sampling)
    train, test = split.X_train["row"], split.X_test["row"]
    assert pd.concat([train, test]).is_unique
    assert (split.y_train_true == y_true[train]).all()
    assert (split.y_test == y_true[test]).all()
    assert (split.y_train[:100] == split.y_train_true[:100]).all()
    assert (split.y_train[100:] == -1).all()
    assert np.bincount(split.y_train[:100], minlength=len(class_sizes) + 1).min() >= 2
    assert len(train) <= 3100
    assert len(test) == pytest.approx(min(3000, 0.3 * len(y_true)), abs=3)


@pytest.mark.parametrize(("sampling", "counts"), [("stratified", [80, 20]), ("balanced", [50, 50])])
def test_make_split_sampling_sets_label_counts(sampling, counts):
    y_true = np.repeat([0, 1], [800, 200])
    split = make_split(pd.DataFrame({"x": y_true}), y_true, 0, 100, sampling)
    assert np.bincount(split.y_train[:100]).tolist() == counts


def test_make_split_random_sampling_varies_label_counts():
    y_true = np.repeat([0, 1], [16000, 4000])
    splits = [
        make_split(pd.DataFrame({"x": y_true}), y_true, seed, 100, "random") for seed in range(30)
    ]
    counts = [split.y_train[:100].sum() for split in splits]
    assert np.mean(counts) == pytest.approx(20, abs=2.5)
    assert 2 < np.std(counts) < 6
