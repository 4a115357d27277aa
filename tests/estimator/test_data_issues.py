"""Detection of probably wrong labels."""

import numpy as np
import pytest

from comet_torch.estimator.data_issues import find_label_issues

# Held-out probabilities for a row of class 1.
CORRECT, WRONG = [0.05, 0.95], [0.99, 0.01]


def test_find_label_issues_returns_confident_disagreements_by_descending_score():
    proba = np.array([[0.1, 0.85, 0.05], [0.1, 0.5, 0.4], [0.02, 0.02, 0.96], *[[0.9, 0.1, 0]] * 4])
    assert find_label_issues(proba, np.zeros(7, int)).tolist() == [2, 0]


@pytest.mark.parametrize(
    ("rare_class_proba", "expected"),
    [
        ([WRONG], []),
        ([WRONG, WRONG], []),
        ([WRONG, CORRECT], []),
        ([WRONG] * 6 + [CORRECT] * 4, []),
        ([WRONG, CORRECT, CORRECT], [0]),
    ],
)
def test_find_label_issues_skips_classes_with_low_recall(rare_class_proba, expected):
    proba, y = (
        np.array(rare_class_proba + [WRONG] * 20),
        np.repeat([1, 0], [len(rare_class_proba), 20]),
    )
    assert find_label_issues(proba, y).tolist() == expected
