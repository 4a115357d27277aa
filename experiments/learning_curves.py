"""Learning curves from 0 to 400 labels, where each query is answered with its true label."""

from functools import partial

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from comet_torch.estimator.query_strategies import select_novel_rows
from comet_torch.evaluation.splits import Split
from comet_torch.evaluation.trials import encode_split
from comet_torch.labeling.queries import QueryStrategy, select_queries
from comet_torch.training.comparison.runner import ResultRecords
from experiments.label_selection import fit_classifier

MIN_ROWS = 2800  # In the training part, which selects tables of 4,000 rows or more.
PASS_LABEL_COUNTS = (20, 40, 60, 80, 100, 150, 200, 300, 400)  # The label count after each pass.
EVALUATED_LABEL_COUNTS = (100, 200, 400)
FOREST_LABEL_COUNTS = (*EVALUATED_LABEL_COUNTS, 600, 800)
N_FULL_CURVE_SEEDS = 2  # The others stop at 100 labels.
ACTIVE_LEARNING, RANDOM, FOREST = "chosen by the tool", "random", "random forest"


def compute_learning_curves(split: Split) -> ResultRecords:
    """Return test errors by label count: of active learning, of random labels, and of a forest."""
    frame, y_true, seed = split.X_train, split.y_train_true, split.seed
    max_labels = PASS_LABEL_COUNTS[-1] if seed < N_FULL_CURVE_SEEDS else EVALUATED_LABEL_COUNTS[0]
    label_counts = [count for count in PASS_LABEL_COUNTS if count <= max_labels]
    random_order, records = np.random.default_rng(seed).permutation(len(y_true)), []

    def record_error(method: str, n_labels: int, y_pred: np.ndarray) -> None:
        error = np.mean(y_pred != split.y_test)
        records.append({"method": method, "n_labels": n_labels, "error": error})

    def fit_and_predict(labeled_indices: np.ndarray) -> np.ndarray:
        if len(set(y_true[labeled_indices])) == 1:
            return y_true[labeled_indices[:1]]
        return fit_classifier(frame, y_true, labeled_indices, seed).predict(split.X_test)

    sampled_indices = reviewed_indices = np.zeros(0, int)
    query_strategy: QueryStrategy | None = None
    for n_labels in label_counts:
        unlabeled_mask = ~np.isin(np.arange(len(y_true)), [*sampled_indices, *reviewed_indices])
        labeled_count = int((~unlabeled_mask).sum())
        queries = select_queries(
            unlabeled_mask,
            pending_mask=np.zeros_like(unlabeled_mask),
            sample_count=0,
            review_count=n_labels - labeled_count,
            labeled_count=labeled_count,
            evaluation_count=len(sampled_indices),
            query_strategy=query_strategy,
            seed=seed,
        )
        sampled_indices = np.append(sampled_indices, queries.sample_indices)
        reviewed_indices = np.append(reviewed_indices, queries.review_indices)
        labeled_indices, model = np.append(sampled_indices, reviewed_indices), None
        if len(set(y_true[labeled_indices])) > 1:
            model = fit_classifier(
                frame,
                y_true,
                labeled_indices,
                seed,
                sampled=sampled_indices,
                reviewed=reviewed_indices,
            )
        label_markers = np.where(np.isin(np.arange(len(y_true)), labeled_indices), 0, -1)
        query_strategy = (
            model.suggest_review
            if model
            else partial(select_novel_rows, frame, label_markers, split.rules)
        )
        if n_labels in EVALUATED_LABEL_COUNTS:
            record_error(
                ACTIVE_LEARNING,
                n_labels,
                model.predict(split.X_test) if model else fit_and_predict(labeled_indices),
            )
            record_error(RANDOM, n_labels, fit_and_predict(random_order[:n_labels]))
    X_train, X_test = encode_split(split)
    for n_labels in FOREST_LABEL_COUNTS:
        labeled_indices = random_order[:n_labels]
        forest = RandomForestClassifier(random_state=seed).fit(
            X_train[labeled_indices], y_true[labeled_indices]
        )
        record_error(FOREST, n_labels, forest.predict(X_test))
    return records
