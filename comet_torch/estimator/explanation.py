"""Explain a fitted model: the importance of each column, and the reasons for a row's label."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.neighbors import NearestNeighbors

from comet_torch.estimator.fitted_table import FittedTable
from comet_torch.estimator.word_attributions import compute_word_attributions, find_similar_texts
from comet_torch.models.base import EffectFunction, Explanation, Model, cached_method
from comet_torch.models.dataset import TrainingTable
from comet_torch.models.text.features import TextInput
from comet_torch.models.text.model import TextModel
from comet_torch.preprocessing.transforms import Features
from comet_torch.preprocessing.type_inference import TypedTable
from comet_torch.utils.messages import create_progress_bar
from comet_torch.utils.parallel import limit_threads

# Each column costs a prediction, so only those that a small forest ranks highest are evaluated.
_MAX_PERMUTED_COLUMNS, _MAX_PERMUTED_BESIDE_TEXT, _MAX_ABLATED_COLUMNS = 40, 12, 12
_N_TREES, _MAX_FOREST_ROWS = 50, 2000
_MAX_PERMUTED_ROWS, _N_REPEATS = 200, 3
_N_REASONS, _N_TOP_CLASSES = 3, 5
_MIN_EFFECT, _MIN_RELATIVE_EFFECT = 0.05, 0.15  # In log odds, and relative to the row's largest.
_EPSILON = 1e-9


def compute_importances(fitted: FittedTable) -> pd.Series:
    """Return each column's permutation importance: the increase in held-out Brier score."""
    with limit_threads(fitted.predictor.n_jobs):
        return pd.Series(fitted.explainer.compute_importances(), fitted.columns.index)


@limit_threads()
def select_top_columns(fitted: FittedTable, n_columns: int) -> list:
    """Return the names of the text columns and of `n_columns` others, by a cheap relevance."""
    return fitted.columns.index[fitted.explainer.select_top_columns(n_columns)].tolist()


def explain_predictions(fitted: FittedTable, table: TypedTable, verbose: bool) -> pd.DataFrame:
    """Return the columns of `CoMetClassifier.explain`, and each row's `likeliest` five classes."""
    batches, frame, batch_size = [], table.frame, fitted.explainer.batch_size
    bar = create_progress_bar("explaining", len(frame), "row", verbose)
    with limit_threads(fitted.predictor.n_jobs), bar as progress:
        for start in range(0, len(frame), batch_size):
            rows = slice(start, start + batch_size)
            batches.append(_explain_batch(fitted, frame.iloc[rows], table.parsed_frame.iloc[rows]))
            progress.update(len(batches[-1]))
    return pd.concat(batches)


def _explain_batch(fitted: FittedTable, frame: pd.DataFrame, parsed: pd.DataFrame) -> pd.DataFrame:
    predictor, names, labeled = fitted.predictor, frame.columns, fitted.table.labeled_indices
    features = predictor.featurizer.transform(parsed, frame)
    if distilled := predictor.distilled_model:
        model_proba = distilled.predict_unweighted(parsed)
    else:
        model_proba = predictor.model.predict_proba(features)
    proba = predictor.reorder_classes(model_proba)
    ranking = np.argsort(-proba * predictor.decision_weights, axis=1, kind="stable")
    class_pairs = predictor.class_order[ranking[:, :2]]
    effects = partial(distilled.compute_column_effects, parsed) if distilled else None
    reasons = fitted.explainer.explain_rows(features, model_proba, class_pairs, effects)
    columns = {
        "label": predictor.classes_[ranking[:, 0]],
        "confidence": fitted.predict_classes(proba).confidence,
        "runner_up": predictor.classes_[ranking[:, 1]],
        "likeliest": predictor.classes_[ranking[:, :_N_TOP_CLASSES]].tolist(),
        "columns": [names[row.column_indices].tolist() for row in reasons],
        "similar": [fitted.index[labeled[row.similar_indices]].tolist() for row in reasons],
    }
    if word_maps := [row.words for row in reasons if row.words is not None]:
        columns["words"] = [{names[index]: row[index] for index in row} for row in word_maps]
    return pd.DataFrame(columns, frame.index)


def _draw_permutations(table: TrainingTable) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of some labeled rows, repeated, and of the rows whose cells they take."""
    rng, n_rows = np.random.default_rng(table.seed), min(len(table.targets), _MAX_PERMUTED_ROWS)
    donor_indices = np.concatenate([rng.permutation(n_rows) for _ in range(_N_REPEATS)])
    return np.tile(np.arange(n_rows), _N_REPEATS), donor_indices


def _compute_brier_losses(model: Model, features: object, row_indices: np.ndarray) -> np.ndarray:
    """Return the out-of-fold Brier loss of `features`, altered copies of the labeled rows."""
    targets = model.table.targets
    proba = model.predict_out_of_fold(features, targets.fold_indices[row_indices])
    return ((proba - np.eye(proba.shape[1])[targets.class_indices[row_indices]]) ** 2).sum(axis=1)


class TabularExplainer:
    """The `Explainer` of a model without text: it permutes or ablates one column at a time."""

    batch_size = 320  # Each row is predicted once for every ablated column.

    def __init__(self, model: Model) -> None:
        self._model, self._table = model, model.table
        self._sources = model.table.featurizer.encoder.source_indices

    @cached_method
    def _compute_relevance(self) -> np.ndarray:
        """Return the impurity-based importance of each encoded feature in a small forest."""
        forest = ExtraTreesClassifier(_N_TREES, max_features=0.5, random_state=self._table.seed)
        X = self._table.labeled_features.values[:_MAX_FOREST_ROWS]
        return forest.fit(X, self._table.targets.class_indices[: len(X)]).feature_importances_

    def select_top_columns(self, n_columns: int) -> np.ndarray:
        """Return the indices of the `n_columns` columns that the forest ranks highest."""
        used_indices = np.unique(self._sources)
        relevance = np.bincount(self._sources, self._compute_relevance())[used_indices]
        return used_indices[np.argsort(-relevance)[:n_columns]]

    @cached_method
    def compute_importances(self) -> np.ndarray:
        """Return the permutation importance of the top columns, and 0 for the others."""
        rows, donors = _draw_permutations(self._table)
        columns, n_rows = self.select_top_columns(_MAX_PERMUTED_COLUMNS), len(rows) // _N_REPEATS
        # One call predicts the intact rows and all permuted copies, as each call refits the folds.
        permuted_columns = np.append(np.full(n_rows, -1), columns.repeat(len(rows)))
        rows, donors = (np.append(rows[:n_rows], np.tile(r, len(columns))) for r in (rows, donors))
        take = self._table.features.take_with_frame
        permuted = self._replace_cells(take(rows), permuted_columns, take(donors))
        baseline, losses = np.split(_compute_brier_losses(self._model, permuted, rows), [n_rows])
        importances = np.zeros(len(self._table.featurizer.schema.columns))
        importances[columns] = losses.reshape(len(columns), -1).mean(axis=1) - baseline.mean()
        return importances

    def explain_rows(
        self,
        features: Features,
        proba: np.ndarray,
        class_pairs: np.ndarray,
        effects: EffectFunction | None,
    ) -> list[Explanation]:
        """Return each row's supporting columns, and its neighbors in the relevant features."""
        # A class without labels has no column in `proba`.
        class_pairs = class_pairs.clip(max=proba.shape[1] - 1)
        effects = effects or partial(self.compute_column_effects, features, proba)
        columns = self.find_supporting_columns(effects, class_pairs)
        weights, n_labeled = np.sqrt(self._compute_relevance()), len(self._table.targets)
        search = NearestNeighbors(n_neighbors=min(_N_REASONS, n_labeled), algorithm="brute")
        search.fit(self._table.labeled_features.rescaled * weights)
        neighbors = search.kneighbors(features.rescaled * weights, return_distance=False)
        return list(map(Explanation, columns, neighbors, strict=True))

    def find_supporting_columns(
        self, compute_effects: EffectFunction, class_pairs: np.ndarray
    ) -> list[list[int]]:
        """Return, for each row, the columns whose ablation most lowers its class pair's odds."""
        columns, supporting = self.select_top_columns(_MAX_ABLATED_COLUMNS), []
        pair_effects = np.take_along_axis(compute_effects(columns), class_pairs[:, None], axis=2)
        for effects in pair_effects[..., 0] - pair_effects[..., 1]:
            best = np.argsort(-effects)[:_N_REASONS]
            threshold = max(_MIN_EFFECT, _MIN_RELATIVE_EFFECT * effects.max())
            supporting.append(columns[best[effects[best] >= threshold]].tolist())
        return supporting

    def compute_column_effects(
        self, features: Features, proba: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        """Return how much the log of `proba` falls when each of `columns` is set to its mean.

        Encoded features are centered, so their mean is 0. A custom estimator gets the raw cell of
        the row that is closest to the mean.
        """
        n_rows, squares = len(features.values), self._table.features.values**2
        central = [squares[:, self._sources == column].sum(axis=1).argmin() for column in columns]
        donors = self._table.features.take_with_frame(np.tile(central, n_rows))
        means = Features(donors.frame, np.zeros_like(donors.values), donors.transforms)
        repeated = features.take_with_frame(np.arange(n_rows).repeat(len(columns)))
        ablated = self._replace_cells(repeated, np.tile(columns, n_rows), means)
        ablated_proba = self._model.predict_proba(ablated).reshape(n_rows, len(columns), -1)
        return np.log(proba[:, None] + _EPSILON) - np.log(ablated_proba + _EPSILON)

    def _replace_cells(self, features: Features, columns: np.ndarray, donors: Features) -> Features:
        """Return `features` with the cell in `columns[i]` of each row i taken from `donors`."""
        values = np.where(self._sources == columns[:, None], donors.values, features.values)
        frame = None
        if features.frame is not None and donors.frame is not None:
            frame = features.frame.reset_index(drop=True)
            for index in np.unique(columns[columns >= 0]).tolist():
                cells = donors.frame.iloc[:, index].array
                frame.isetitem(index, frame.iloc[:, index].mask(columns == index, cells))
        return Features(frame, values, features.transforms)


class TextExplainer:
    """The `Explainer` of a `TextModel`."""

    batch_size = 3840

    def __init__(self, model: TextModel) -> None:
        self._model = model
        self._tabular = TabularExplainer(model.weak_labeler.model) if model.weak_labeler else None

    def select_top_columns(self, n_columns: int) -> np.ndarray:
        """Return the indices of the text columns, and of up to `n_columns` others."""
        others = [self._tabular.select_top_columns(n_columns)] if self._tabular else []
        return np.concatenate([*self._model.featurizer.column_groups, *others])

    @cached_method
    def compute_importances(self) -> np.ndarray:
        """Return the permutation importance of the top columns. Without labels, all are 0."""
        model = self._model
        frame = model.rows.parsed_frame.iloc[: len(model.table.targets)]
        importances = np.zeros(frame.shape[1])
        if not len(frame):
            return importances
        rows, donors = _draw_permutations(model.table)
        columns = self.select_top_columns(_MAX_PERMUTED_BESIDE_TEXT)
        copies = [frame.iloc[rows] for _ in range(1 + len(columns))]  # The first stays intact.
        for copy, index in zip(copies[1:], columns.tolist(), strict=True):
            copy.isetitem(index, frame.iloc[donors, index].array)
        features = model.featurizer.transform(pd.concat(copies))
        losses = _compute_brier_losses(model, features, np.tile(rows, len(copies)))
        mean_losses = losses.reshape(len(copies), -1).mean(axis=1)
        importances[columns] = mean_losses[1:] - mean_losses[0]
        return importances

    def explain_rows(
        self,
        features: TextInput,
        proba: np.ndarray,
        class_pairs: np.ndarray,
        effects: EffectFunction | None,
    ) -> list[Explanation]:
        """Return each row's supporting words and columns, and the most similar labeled texts."""
        explanations, column_groups = [], self._model.featurizer.column_groups
        word_lists = compute_word_attributions(self._model, features, class_pairs)
        column_lists = self._find_tabular_columns(features, class_pairs, effects)
        neighbors = find_similar_texts(self._model, features, class_pairs[:, 0])
        rows = zip(word_lists, column_lists, neighbors, strict=True)
        for attributions, other_columns, similar_indices in rows:
            words: dict[int, list[str]] = {}
            for text_index, word in attributions:
                words.setdefault(int(column_groups[text_index][0]), []).append(word)
            columns = [*words, *other_columns][:_N_REASONS]
            explanations.append(Explanation(columns, similar_indices, words))
        return explanations

    def _find_tabular_columns(
        self, rows: TextInput, class_pairs: np.ndarray, effects: EffectFunction | None
    ) -> list[list[int]]:
        """Return each row's supporting columns besides text, if both its classes have labels."""
        labeler = self._model.weak_labeler
        if not (labeler and self._tabular and rows.tabular):
            return [[] for _ in class_pairs]
        if not effects:
            proba = labeler.model.predict_proba(rows.tabular)
            effects = partial(self._tabular.compute_column_effects, rows.tabular, proba)
        # Class 0 against itself has log odds of 0, so no column supports it.
        valid_mask = (class_pairs < self._model.table.n_classes).all(axis=1, keepdims=True)
        return self._tabular.find_supporting_columns(effects, np.where(valid_mask, class_pairs, 0))
