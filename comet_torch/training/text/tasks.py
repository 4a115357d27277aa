"""Sample the text rankers' training and validation tasks from real tables.

Training tasks are augmented with the defects of users' tables. In each ``rng.random() < p`` below,
p is the fraction of tasks that get that augmentation.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.random import Generator
from scipy.special import log_softmax, logsumexp

from comet_torch.models.text.features import RowFeatures, take_rows, zero_rows
from comet_torch.models.text.rounds import ScoreFunction, TextTask, compute_final_proba
from comet_torch.models.text.views import KnownLabels, ViewSet
from comet_torch.models.text.weak_labels import MIN_TABULAR_LABELS, compute_log_ratios
from comet_torch.training.text.corpus import Corpus, CorpusFeatures

_ROW_RANGE, _SMALL_ROW_RANGE, _LABEL_RANGE = (120, 1000), (10, 120), (6, 400)
_MAX_CANDIDATES = 45_000  # Rows times classes, which bounds a task's run time.
_N_VALIDATION_ROWS, _VALIDATION_LABEL_COUNTS, _N_VALIDATION_REPEATS = 800, (0, 20, 100), 2


@dataclass(frozen=True)
class TextExample:
    """A task, with the true class index of each of its rows."""

    task: TextTask
    y_true: np.ndarray

    @property
    def unlabeled_indices(self) -> np.ndarray:
        """The rows whose labels the task hides."""
        return np.setdiff1d(np.arange(len(self.y_true)), self.task.labels.row_indices)


class ValidationTasks:
    """Fixed tasks from held-out corpora: random rows with their class names, not augmented."""

    def __init__(self, corpora: Sequence[Corpus]) -> None:
        self.corpora, self._examples, rng = corpora, [], np.random.default_rng(0)
        settings = product(corpora, _VALIDATION_LABEL_COUNTS, range(_N_VALIDATION_REPEATS))
        for corpus, n_labels, _ in settings:
            rows = rng.permutation(len(corpus.class_indices))[:_N_VALIDATION_ROWS]
            y_true, labeled = corpus.class_indices[rows], np.arange(min(n_labels, len(rows) // 2))
            texts, names = corpus.features
            views = ViewSet(RowFeatures((take_rows(texts, rows),)), [names])
            labels = KnownLabels(labeled, y_true[labeled], corpus.n_classes)
            self._examples.append(TextExample(TextTask(views, labels), y_true))

    def evaluate(self, score: ScoreFunction, n_rounds: int) -> tuple[dict[str, float], np.ndarray]:
        """Return the mean loss and accuracy on unlabeled rows, and each task's error rate.

        With no held-out corpora, both are empty.
        """
        losses, accuracies = [], []
        for example in self._examples:
            proba = compute_final_proba(example.task, score, n_rounds)[example.unlabeled_indices]
            y_true = example.y_true[example.unlabeled_indices]
            losses.append(-np.log(proba[np.arange(len(y_true)), y_true]).mean())
            accuracies.append((proba.argmax(axis=1) == y_true).mean())
        values = {"loss": losses, "accuracy": accuracies} if losses else {}
        return {name: float(np.mean(values[name])) for name in values}, 1 - np.array(accuracies)


def split_corpora(
    corpora: Sequence[Corpus], fraction: float, seed: int
) -> tuple[list[Corpus], ValidationTasks]:
    """Return the training corpora, and the tasks of a held-out `fraction` of the families.

    A `fraction` above 0 holds out at least one family.
    """
    families = sorted({corpus.family for corpus in corpora})
    n_held_out = max(1, round(fraction * len(families))) if fraction else 0
    if n_held_out >= len(families):
        raise ValueError(
            f"Validation would take all {len(families)} of the families of tables. Add tables, or "
            "pass --validation-share 0."
        )
    held_out = np.random.default_rng(seed).permutation(families)[:n_held_out].tolist()
    validation = ValidationTasks([corpus for corpus in corpora if corpus.family in held_out])
    return [corpus for corpus in corpora if corpus.family not in held_out], validation


def sample_example(corpus: Corpus, rng: Generator) -> TextExample:
    """Return a random, augmented training task from `corpus`."""
    rows, y, name_indices = _sample_rows(corpus, rng)
    has_tabular, has_names = rng.random() < 0.3, rng.random() < 0.85
    if has_tabular and rng.random() < 0.3:  # Split classes that only tabular columns tell apart.
        n_split = rng.integers(1, min(len(name_indices), 6) + 1)
        y = np.where((y < n_split) & (rng.random(len(y)) < 0.5), y + len(name_indices), y)
        name_indices = np.append(name_indices, name_indices[:n_split])
    n_classes, n_rows = len(name_indices), len(rows)
    is_zero_shot = has_names and rng.random() < 0.17
    n_labels = 0 if is_zero_shot else min(_sample_count(_LABEL_RANGE, rng), n_rows // 2)
    if n_labels and rng.random() < 0.2:  # Misleading class names.
        random_names = rng.integers(corpus.n_classes, size=n_classes)
        replaced_mask = rng.random(n_classes) < rng.choice([0.3, 1])
        name_indices = np.where(replaced_mask, random_names, name_indices)
    column_rows = [_add_blank_cells(rows, y, rng)]  # For each text column, its rows of the corpus.
    while len(column_rows) < 3 and rng.random() < 0.15:  # More text, informative or not.
        column_rows.append(_sample_related_rows(rows, corpus.class_indices, rng))
    if n_labels > MIN_TABULAR_LABELS and rng.random() < 0.25:  # Label noise.
        y = np.where(rng.random(n_rows) < rng.choice([0.05, 0.2]), rng.permutation(y), y)
    labels = _sample_labels(y, n_classes, n_labels, rng)
    tabular, weak_labels = _sample_tabular_columns(y, labels, rng) if has_tabular else (None, None)
    if weak_labels is not None and rng.random() < 0.3:  # Uninformative text.
        column_rows = [rng.permutation(indices) for indices in column_rows]
    features = corpus.features if rng.random() < 0.75 else corpus.tfidf_features
    columns = [_take_column(features, indices, name_indices, has_names) for indices in column_rows]
    texts, names = zip(*columns, strict=True)
    views = ViewSet(RowFeatures(texts, tabular, weak_labels), names)
    return TextExample(TextTask(views, labels), y)


def _sample_count(bounds: tuple[int, int], rng: Generator) -> int:
    """Return a log-uniform random integer within `bounds`."""
    return round(np.exp(rng.uniform(*np.log(bounds))))


def _sample_rows(corpus: Corpus, rng: Generator) -> tuple[np.ndarray, ...]:
    """Sample rows from a subset of the classes, with new class priors.

    Return their indices, their new class indices, and the corpus's class that names each new class.
    """
    y, n_original = corpus.class_indices, corpus.n_classes
    n_classes = int(np.clip(round(n_original * rng.uniform(0.25, 1.4)), 2, n_original))
    classes = rng.permutation(n_original)[:n_classes]
    keep_proba, new_classes = np.zeros(n_original), np.full(n_original, -1)
    keep_proba[classes] = np.exp(rng.normal(size=n_classes) * rng.choice([0, 0, 0.7, 1.5]))
    keep_proba /= np.quantile(keep_proba[classes], rng.choice([0.7, 0.9]))
    new_classes[classes] = np.arange(n_classes)
    if n_classes < n_original and rng.random() < 0.25:  # Merge other classes into the chosen ones.
        merged = rng.permutation(np.flatnonzero(new_classes < 0))[: rng.integers(1, 8)]
        keep_proba[merged] = rng.uniform(0.2, 1)
        new_classes[merged] = rng.integers(n_classes, size=len(merged)) if rng.random() < 0.5 else 0
    rows = rng.permutation(np.flatnonzero(rng.random(len(y)) < keep_proba[y]))
    if rng.random() < 0.2:  # An easy table, with only the high-margin rows of each class.
        rows = rows[corpus.margin_percentiles[rows] > rng.uniform(0.3, 0.7)]
    if len(rows) < _SMALL_ROW_RANGE[0]:
        return _sample_rows(corpus, rng)
    is_small = rng.random() < 0.1
    n_rows = _sample_count(_SMALL_ROW_RANGE if is_small else _ROW_RANGE, rng)
    rows = rows[: min(n_rows if is_small else n_rows + 6 * n_classes, _MAX_CANDIDATES // n_classes)]
    if rng.random() < 0.15:  # Duplicate cells.
        weights = rng.pareto(1, len(rows)).clip(max=40) + 0.1
        rows = rng.choice(rows, len(rows), p=weights / weights.sum())
    return rows, new_classes[y[rows]], classes


def _add_blank_cells(rows: np.ndarray, y: np.ndarray, rng: Generator) -> np.ndarray:
    """Sometimes replace rows by one constant row, as blanks are, at a rate that varies by class."""
    if rng.random() >= 0.15:
        return rows
    blank_rates = rng.uniform(0.05, 0.5) * rng.uniform(0, 2, y.max() + 1)
    return np.where(rng.random(len(rows)) < blank_rates[y], rows[0], rows)


def _sample_related_rows(rows: np.ndarray, y: np.ndarray, rng: Generator) -> np.ndarray:
    """Return a row of the same class for a random fraction of `rows`, and any row for the rest."""
    class_sizes = np.bincount(y)
    same_class = y.argsort()[class_sizes.cumsum()[y[rows]] - 1 - rng.integers(class_sizes[y[rows]])]
    related_mask = rng.random(len(rows)) < rng.choice([0, 0, 0.3, 0.7])
    return np.where(related_mask, same_class, rng.integers(len(y), size=len(rows)))


def _sample_labels(y: np.ndarray, n_classes: int, n_labels: int, rng: Generator) -> KnownLabels:
    """Label rows uniformly at random or, as people often do, about equally from each class."""
    exponent, is_balanced = rng.uniform(0.3, 1.2), rng.random() < 0.2
    weights = np.bincount(y)[y] ** (-exponent if is_balanced else 0.0)
    rows = rng.choice(len(y), n_labels, replace=False, p=weights / weights.sum())
    return KnownLabels(rows, y[rows], n_classes)


def _sample_tabular_columns(
    y: np.ndarray, labels: KnownLabels, rng: Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return simulated tabular columns, and the weak labels of a model of their class means.

    The weak labels are None if the columns are pure noise, or if there are too few `labels`.
    """
    n_informative, label_counts = rng.integers(1, 7), labels.Y.sum(axis=0)
    strength = rng.choice([0, 0.4, 0.8, 1.5, 2.5])
    means = rng.normal(size=(labels.n_classes, n_informative)) * strength / n_informative**0.25
    latent = means[y] + rng.normal(size=(len(y), n_informative))
    # Add noise, because distances often miss much of the signal that the teacher finds.
    observed = latent + rng.choice([0, 0.5, 2]) * strength * rng.normal(size=latent.shape)
    X = np.hstack([observed, rng.normal(size=(len(y), rng.choice([0, 3, 12])))])
    X = np.where(rng.random(X.shape[1]) < 0.4, np.digitize(X, [-0.5, 0.7]), X)
    X = ((X - X.mean(axis=0)) / (X.std(axis=0) + 1e-6)).astype(np.float32)
    if not strength or len(labels) < MIN_TABULAR_LABELS:
        return X, None
    variances = 1 / (label_counts[:, None] + 0.5)  # Those of the estimated class means.
    estimated_means = means + rng.normal(size=means.shape) * variances**0.5
    deviance = (latent[:, None] - estimated_means) ** 2 / (1 + variances) + np.log1p(variances)
    log_likelihood = -(deviance / 2).sum(axis=2) * rng.uniform(0.7, 1.2)
    log_priors = log_softmax(np.log(label_counts + 1e-9))
    log_ratios = log_likelihood - logsumexp(log_likelihood + log_priors, axis=1, keepdims=True)
    return X, compute_log_ratios(np.exp(log_ratios + log_priors), label_counts)


def _take_column(
    features: CorpusFeatures, rows: np.ndarray, name_indices: np.ndarray, has_names: bool
) -> CorpusFeatures:
    """Return the features of these rows and class names. Without `has_names`, names are zeros."""
    texts, names = take_rows(features[0], rows), take_rows(features[1], name_indices)
    mentions = texts.class_mentions[:, name_indices]
    if not has_names:
        mentions, names = mentions * 0, zero_rows(names)
    return replace(texts, class_mentions=mentions), names
