"""Cross-validation on partly labeled data."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.model_selection import BaseCrossValidator, StratifiedGroupKFold, StratifiedKFold

from comet_torch.preprocessing.validation import build_label_rules, to_target_series


@dataclass(eq=False, repr=False)
class LabeledKFold(BaseCrossValidator):
    """Stratified k-fold over the labeled rows. Unlabeled rows are trained on and never scored.

    With `groups`, no group is split: the unlabeled rows of a test group are not trained on.

    Do not use it in `CalibratedClassifierCV`, which treats the unlabeled marker as a class. To
    calibrate, wrap a fitted model in `FrozenEstimator`, and pass labels that it has not seen.

    Parameters
    ----------
    n_splits : int, default=5
        The number of folds.
    shuffle : bool, default=False
        Whether to shuffle each class's rows before splitting.
    random_state : int, RandomState or None, default=None
        The seed, used only with `shuffle`.
    unlabeled : "auto", None or a label value, default="auto"
        As in `CoMetClassifier`. The marker is inferred once, from all of ``y``.

    Examples
    --------
    >>> y = ["a", "a", "b", "b", None, None]
    >>> for train, test in LabeledKFold(2).split(np.zeros((6, 1)), y):
    ...     print(train, test)
    [1 3 4 5] [0 2]
    [0 2 4 5] [1 3]
    """

    __metadata_request__split: ClassVar = {"groups": True}

    n_splits: int = 5
    _: KW_ONLY
    shuffle: bool = False
    random_state: Any = None
    unlabeled: Any = "auto"

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return `n_splits`. The arguments are ignored."""
        return self.n_splits

    def split(
        self, X: Any, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Generate the row indices of each fold's training and test sets.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_columns)
            The labeled and the unlabeled rows.
        y : array-like of shape (n_rows,)
            The labels, missing where a row has none.
        groups : array-like of shape (n_rows,), default=None
            The group of each row.

        Returns
        -------
        iterator of (ndarray, ndarray)
            The training indices and the test indices. Only labeled rows are tested.
        """
        y = to_target_series(y, X)
        keys = build_label_rules(y, self.unlabeled).get_row_keys(y)
        labeled_indices = np.flatnonzero(pd.notna(keys))
        splitter_type = StratifiedKFold if groups is None else StratifiedGroupKFold
        seed = self.random_state if self.shuffle else None
        splitter = splitter_type(self.n_splits, shuffle=self.shuffle, random_state=seed)
        group_ids = np.arange(len(y)) if groups is None else pd.factorize(np.asarray(groups))[0]
        labeled_groups = None if groups is None else group_ids[labeled_indices]
        class_indices = pd.factorize(keys[labeled_indices])[0]
        folds = splitter.split(labeled_indices, class_indices, labeled_groups)
        test_sets = (labeled_indices[test] for _, test in folds)
        return ((np.flatnonzero(~np.isin(group_ids, group_ids[test])), test) for test in test_sets)
