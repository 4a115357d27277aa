"""`CoMetClassifier`, the scikit-learn estimator."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from comet_torch.estimator.assessment import assess_rows, build_population_labels
from comet_torch.estimator.explanation import compute_importances, explain_predictions
from comet_torch.estimator.fit import CoMetParameters, fit_table
from comet_torch.estimator.fitted_table import FittedTable
from comet_torch.estimator.query_strategies import QuerySelector
from comet_torch.io.codebook_reader import load_codebook
from comet_torch.metrics.assessment import Assessment
from comet_torch.metrics.prevalence import assign_groups
from comet_torch.models.base import RoundHistory
from comet_torch.models.dataset import SamplingMethod
from comet_torch.models.distilled.serialization import write_model
from comet_torch.models.predictor import Predictor
from comet_torch.models.tabular.model import TabularModel
from comet_torch.preprocessing import validation
from comet_torch.preprocessing.parsing import parse_table
from comet_torch.preprocessing.validation import to_row_mask
from comet_torch.utils.messages import emit_warnings
lazy from comet_torch.estimator.export import export_model

# The attributes whose first use trains a model.
_LAZY_ATTRIBUTES = (
    *("teacher_", "committee_", "cotrained_", "held_out_proba_", "feature_importances_"),
    *("history_", "labeled_iter_", "termination_condition_"),
)


class CoMetClassifier(ClassifierMixin, CoMetParameters):
    """Semi-supervised classifier for a table with few labeled rows and many unlabeled ones.

    In co-training, learners on different views of the rows pseudo-label rows for each other. In
    CoMet, a ranker that was trained on other tables selects among their proposals (Zaks and Katz,
    2020). On a table with text, such rounds make the prediction. On other tables it is a blend of
    the teacher, an in-context classifier pretrained on synthetic tables, and a supervised ensemble.

    Parameters
    ----------
    preset : {"default", "paper"}, default="default"
        "default" predicts with co-training on text, and otherwise with the teacher and the
        ensemble. "paper" predicts with two learners, each on half of the columns, and with
        ``ranker="forest"`` is the published method.
    ranker : str, path or object, default="neural"
        "neural", "forest", "confidence", "random", "rule", a checkpoint's path, or an object
        whose ``score(features)`` returns one score per candidate. The rounds on text take "neural",
        "forest", "rule" (fixed weights) or a checkpoint of ``train --kind text``.
    n_rounds : int, default=20
        The number of rounds of 8 rows, for each class if there are more than two. 0 disables
        co-training. On text there are at most four rounds, each over all rows. Without text, in
        the default preset, rounds do not change the prediction, and run on first use of
        `cotrained_`, `history_`, `labeled_iter_` or `termination_condition_`.
    views : two lists of column names or indices, default=None
        The columns of each view; random halves by default. Columns in neither list are not used.
    estimator : classifier with ``predict_proba``, default=None
        Each view's learner, in place of logistic regression.
    unlabeled : "auto", None or a label value, default="auto"
        The value that marks an unlabeled row, besides a missing value or "?". With "auto", -1
        does if no value is missing. With None, only missing values do.
    random_state : int, RandomState or None, default=0
        The seed of the pool, the folds, the views and the models.
    verbose : bool, default=False
        Whether to show progress bars.
    kinds : dict, default=None
        Maps a column to "number", "date", "nominal", "text" or "id", overriding type inference.
    decimal : {".", ","}, default=None
        The decimal mark of numbers stored as text, if the cells are ambiguous. "." by default.
    dates : {"day-first", "month-first"}, default=None
        The order in dates such as 01/02/2024, if the cells are ambiguous.
    case_sensitive : bool, default=False
        Whether "A" and "a" are distinct classes and categories.
    teacher : path, default=None
        A checkpoint of ``train --kind teacher``, in place of the shipped teacher.
    class_weight : dict or "balanced", default=None
        Factors on the class probabilities, which trade precision for recall on a rare class.
        "balanced" divides by each class's estimated prevalence in the table.
    embeddings : "auto", None, str or path, default="auto"
        The pretrained text encoder. "auto" downloads one for the text's language, once, and
        proceeds without it if there is no network. None uses TF-IDF alone. Anything else is a
        sentence-transformers model, by its name on the Hugging Face Hub or its directory.
    codebook : list, dict, DataFrame or path, default=None
        The class names, ``{name: description}``, or a table with the column ``class`` and
        optionally ``description`` and ``keywords``. On text, a class is predicted from these even
        if no row has its label.
    n_jobs : int, default=-1
        The number of cores to use, or -1 for all. Results do not depend on it.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    transduction_ : ndarray of shape (n_rows,)
        The given labels, and the final model's for all other rows. It may override a pseudo-label.
    label_distributions_ : ndarray of shape (n_rows, n_classes)
        The probabilities behind `transduction_`, before `class_weight`.
    labeled_iter_ : ndarray of shape (n_rows,)
        0 for a given label, the round that pseudo-labeled the row, or -1. On text it is the round
        from which the row's label no longer changed.
    labels_ : DataFrame on the index of X
        ``label``, ``confidence``, ``source`` ("given", "co-training", "predicted") and ``round``.
        The source is "co-training" only where rounds made the label.
    history_ : DataFrame
        One row per round. Without text, also per class if there are more than two.
    termination_condition_ : {"n_rounds", "pool_exhausted", "no_unlabeled"}
        Why the rounds stopped.
    cotrained_, teacher_, committee_ : predictors with ``predict`` and ``predict_proba``
        The two learners alone and, in the default preset, the teacher and the ensemble alone.
    held_out_proba_ : DataFrame on the labeled rows' index, one column per class
        The final model's out-of-fold probabilities, computed on first use.
    feature_importances_ : Series on the columns of X
        Permutation importance, as the increase in held-out Brier score. Computed on first use.
    class_weights_ : ndarray of shape (n_classes,)
        The factors that correct the probabilities for prior shift, in the default preset. They are
        ones unless the labels' class priors clearly differ from the table's, as under quotas.
    columns_ : DataFrame, one row per column of X
        Its ``kind``, whether it was ``used``, and whether it was ``embedded``.
    views_ : two lists of column names
        The columns of each view.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y_true = load_wine(return_X_y=True, as_frame=True)
    >>> y = y_true.where(y_true.index % 6 == 0)  # Keep 30 labels.
    >>> model = CoMetClassifier().fit(X, y)
    >>> bool((model.transduction_ == y_true).mean() > 0.9)
    True
    """

    def fit(self, X: Any, y: Any = None, *, sampled: Any = None, reviewed: Any = None) -> Self:
        """Fit the model to a partly labeled table.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (n_rows, n_columns)
            The labeled and the unlabeled rows.
        y : array-like of shape (n_rows,), default=None
            The labels, missing where a row has none. With a `codebook` and a column of text, `y`
            may be all missing, or None.
        sampled : row indices or a boolean mask, default=None
            The labeled rows that were drawn at random. `assess` always evaluates on them. With 20
            or more, it always states an accuracy, and supports selective prediction.
        reviewed : row indices or a boolean mask, default=None
            The labeled rows that were selected by a model's predictions, as by `suggest_review`.
            `assess` never evaluates on them.

        Returns
        -------
        CoMetClassifier
            The fitted estimator.
        """
        frame, codebook = validation.to_frame(X), load_codebook(self.codebook)
        y = validation.to_target_series([None] * len(frame) if y is None and codebook else y, X)
        target = validation.parse_target(frame, y, self.unlabeled, self.case_sensitive, codebook)
        methods = np.full(len(frame), SamplingMethod.USER_SELECTED)
        methods[to_row_mask(sampled, len(frame), "sampled")] = SamplingMethod.RANDOM
        methods[to_row_mask(reviewed, len(frame), "reviewed")] = SamplingMethod.MODEL_SELECTED
        self._result = fitted = fit_table(self, frame, target, methods)
        # The estimator does not keep the rows outside the pool, so it encodes the candidates now.
        has_all_rows = len(fitted.frame) == len(frame)
        self._query_selector = None if has_all_rows else QuerySelector(fitted, frame)

        self._label_rules, self.classes_ = target.rules, target.labels.classes
        self.class_weights_, self.columns_ = fitted.class_weights, fitted.columns.copy()
        view_indices = fitted.auxiliary.trainer.view_config.columns
        self.views_ = [frame.columns[indices].tolist() for indices in view_indices]
        self.n_features_in_ = frame.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(name, str) for name in frame.columns):
            self.feature_names_in_ = frame.columns.to_numpy(dtype=object)
        emit_warnings([*(codebook.notes if codebook else ()), *fitted.notes])
        id_columns = self.columns_.index[self.columns_["kind"] == "id"]
        if inferred_ids := [repr(name) for name in id_columns if name not in (self.kinds or {})]:
            emit_warnings([f"Left out as row ids: {', '.join(inferred_ids)}."])
        return self

    @property
    def _fitted(self) -> FittedTable:
        check_is_fitted(self)
        return self._result

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict the class probabilities of each row.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (n_rows, n_columns)
            Columns are matched by name, and only those that the model uses are required.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The probabilities after `class_weight`, in the order of `classes_`.
        """
        return self._fitted.predictor.predict_proba(X)

    def predict(self, X: Any) -> np.ndarray:
        """Predict the most probable class of each row.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (n_rows, n_columns)
            As in `predict_proba`.

        Returns
        -------
        ndarray of shape (n_rows,)
            One of `classes_` for each row.
        """
        return self._fitted.predictor.predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on the rows that have a label.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (n_rows, n_columns)
            As in `predict_proba`.
        y : array-like of shape (n_rows,)
            The true labels. Rows that are unlabeled by the marker of `fit` are ignored.
        sample_weight : array-like of shape (n_rows,), default=None
            Each row's weight.

        Returns
        -------
        float
            The weighted fraction of correct predictions.
        """
        y_pred = self.predict(X)
        keys = self._label_rules.get_row_keys(validation.to_target_series(y, X))
        labeled_mask = pd.notna(keys)
        if len(keys) != len(y_pred) or not labeled_mask.any():
            raise ValueError("score needs one value of y per row of X, and at least one label.")
        predicted_keys = self._label_rules.get_row_keys(pd.Series(y_pred[labeled_mask]))
        weights = None if sample_weight is None else np.asarray(sample_weight)[labeled_mask]
        return float(np.average(predicted_keys == keys[labeled_mask], weights=weights))

    def save(self, path: str | os.PathLike, *, min_accuracy: float | None = None) -> None:
        """Distill the model into a small, fast one, and write it for `comet_torch.load_model`.

        Distillation takes some seconds. The saved model agrees with this one on most rows, and
        contains no row of the table.

        Parameters
        ----------
        path : str or path
            The file to write. An existing file is replaced only if it is a saved model.
        min_accuracy : float, default=None
            If given, the saved model stores a confidence threshold at which it is shown to reach
            this accuracy, and predicts None below it. This needs the `sampled` rows of `fit`.
        """
        if min_accuracy is not None and not 0 < min_accuracy < 1:
            raise ValueError(f"min_accuracy must be between 0 and 1, got {min_accuracy!r}.")
        write_model(Path(path), partial(export_model, self._fitted, min_accuracy=min_accuracy))

    def assess(self, rows: Any = None, *, by: Any = None) -> Assessment:
        """Estimate the accuracy of the labels predicted for the unlabeled rows.

        Parameters
        ----------
        rows : row indices or a boolean mask, default=None
            Restricts the accuracy to these rows, and omits the prevalences.
        by : array-like of shape (n_rows,), default=None
            A group for each row, such as ``X["region"]``. The result's `groups` then has the
            prevalences within each. It cannot be combined with `rows`.

        Returns
        -------
        Assessment
            The accuracy, or why none can be stated. Its `basis` is "sample" if `fit` was given 20
            or more `sampled` rows, and `per_class` then has each class's prevalence, `share`.
            Otherwise it is "own labels": a cross-validation score, not an estimate for other rows.
        """
        fitted, mask = self._fitted, self._fitted.labels.unlabeled_mask
        if by is not None and (rows is not None or np.shape(by) != mask.shape):
            raise ValueError("by needs one value for each row of X, and excludes rows=.")
        if rows is not None:
            return assess_rows(fitted, mask & to_row_mask(rows, len(mask), "rows"))
        population = build_population_labels(fitted, mask)
        if by is not None:
            rules = fitted.table.featurizer.schema.rules
            values = parse_table(pd.Series(by).to_frame(), rules).frame.iloc[:, 0]
            population = replace(population, groups=assign_groups(values, rules.case_sensitive))
        return assess_rows(fitted, mask, population)

    def explain(self, X: Any) -> pd.DataFrame:
        """Explain the label of each row, at the cost of about a dozen predictions per row.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix of shape (n_rows, n_columns)
            As in `predict_proba`.

        Returns
        -------
        DataFrame on the index of X
            ``label``, ``confidence``, ``runner_up``, up to three ``columns`` that most support the
            label against the runner-up, and the index in `fit` of three ``similar`` labeled rows.
            On text, also the ``words`` that support the label, by column.
        """
        table = self._fitted.predictor.parse_and_warn(X)
        return explain_predictions(self._fitted, table, self.verbose).drop(columns="likeliest")

    def suggest_review(self, n: int, exclude: Any = None) -> np.ndarray:
        """Select the unlabeled rows whose labels would help most (active learning).

        Parameters
        ----------
        n : int
            The number of rows to select.
        exclude : row indices or a boolean mask, default=None
            Rows that must not be selected.

        Returns
        -------
        ndarray of shape (n,)
            Positional indices into the X of `fit`. There are fewer if the unlabeled rows run out.
        """
        excluded_mask = to_row_mask(exclude, len(self._fitted.index), "exclude")
        return (self._query_selector or QuerySelector(self._fitted)).select(n, excluded_mask)

    @property
    def labels_(self) -> pd.DataFrame:
        """Each row's label, confidence, source and round."""
        return self._fitted.label_frame

    @property
    def label_distributions_(self) -> np.ndarray:
        """Each row's class probabilities, before `class_weight`."""
        return self._fitted.proba

    @property
    def transduction_(self) -> np.ndarray:
        """Each row's given or predicted label."""
        return self._fitted.transduction

    @property
    def held_out_proba_(self) -> pd.DataFrame:
        """The labeled rows' out-of-fold probabilities, computed on first use."""
        return self._fitted.build_held_out_frame()

    @property
    def feature_importances_(self) -> pd.Series:
        """Each column's permutation importance, computed on first use."""
        return compute_importances(self._fitted)

    @property
    def teacher_(self) -> Predictor:
        """The teacher alone, built on first use."""
        teacher = self._fitted.auxiliary.fit_component(TabularModel.fit_teacher)
        return self._fitted.create_predictor(teacher)

    @property
    def committee_(self) -> Predictor:
        """The supervised ensemble alone, built on first use."""
        ensemble = self._fitted.auxiliary.fit_component(TabularModel.fit_ensemble)
        return self._fitted.create_predictor(ensemble)

    @property
    def cotrained_(self) -> Predictor:
        """The paper's two learners alone. In the default preset they train on first use."""
        return self._fitted.create_predictor(self._fitted.auxiliary.run_cotraining().learners)

    @property
    def history_(self) -> pd.DataFrame:
        """The statistics of each round."""
        return self._ensure_history().frame.copy()

    @property
    def labeled_iter_(self) -> np.ndarray:
        """The round that labeled each row: 0 for a given label, and -1 for none."""
        return self._fitted.expand_rounds(self._ensure_history())

    @property
    def termination_condition_(self) -> str:
        """Why the rounds stopped."""
        return self._ensure_history().termination_condition

    def _ensure_history(self) -> RoundHistory:
        """Return the model's history or, if it has no rounds, run the paper's loop for one."""
        return self._fitted.model.get_history() or self._fitted.auxiliary.run_cotraining().history

    def __dir__(self) -> list[str]:
        """Omit the lazy attributes, because a notebook displays a model by reading all of these."""
        names = object.__dir__(self)
        return [name for name in names if name not in _LAZY_ATTRIBUTES and hasattr(self, name)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags
