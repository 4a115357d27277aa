"""Fit a model to a table's annotations, assess it by their provenance, and explain its rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from comet_torch.annotations.history import UNCHECKED_PROVENANCES, LabelProvenance
from comet_torch.annotations.learning_curve import ProgressStep
from comet_torch.annotations.store import AnnotationStore
from comet_torch.estimator.assessment import assess_rows, build_population_labels
from comet_torch.estimator.classifier import CoMetClassifier
from comet_torch.estimator.data_issues import find_label_issues
from comet_torch.estimator.explanation import explain_predictions
from comet_torch.estimator.fit import TooFewLabelsError, fit_table
from comet_torch.estimator.fitted_table import FittedTable
from comet_torch.estimator.query_strategies import QuerySelector, select_novel_rows
from comet_torch.io.input_table import InputTable
from comet_torch.labeling.inputs import LabelingInputs
from comet_torch.labeling.options import LabelOptions
from comet_torch.labeling.queries import QueryStrategy, count_unfinished_labels
from comet_torch.metrics.assessment import Assessment
from comet_torch.metrics.intervals import SAMPLE_BASIS
from comet_torch.models.dataset import SamplingMethod
from comet_torch.preprocessing.cells import describe_row, unescape_formula
from comet_torch.preprocessing.validation import parse_target
from comet_torch.utils.embedding_names import AUTO_EMBEDDINGS

_MAX_CELL_LENGTH = 40
_fit_functions: list[Callable[..., FittedTable]] = [fit_table]  # The last one is in use.


@contextmanager
def override_fit(function: Callable[..., FittedTable]) -> Iterator[None]:
    """Make `fit_model` call `function` in place of `fit_table`, in all threads.

    Tests inject a fake model this way, and experiments a cache of fits.
    """
    _fit_functions.append(function)
    try:
        yield
    finally:
        _fit_functions.remove(function)


@dataclass(frozen=True)
class LabelIssue:
    """A probably wrong label, and the prediction of a model that was not trained on its row."""

    row: int
    label_name: str
    predicted_name: str
    confidence: float


@dataclass(frozen=True)
class FitResult:
    """A fit on the file's rows at `row_indices`, followed by the auxiliary files' labeled rows.

    Attributes
    ----------
    evaluation_count : the size of the evaluation set, or of the sample while there is no model
    query_strategy : selects among the file's rows. None if there is neither a label nor a model
    model, assessment : None until the labels have two classes, or a codebook can classify the text
    no_model_reason : the cause, if there is a codebook but no model
    """

    row_indices: np.ndarray
    label_count: int
    evaluation_count: int
    query_strategy: QueryStrategy | None
    model: FittedTable | None = None
    assessment: Assessment | None = None
    label_issues: tuple[LabelIssue, ...] = ()
    no_model_reason: str | None = None

    @property
    def progress_step(self) -> ProgressStep | None:
        """This fit's point on the progress curve. It has an accuracy only from a random sample."""
        if not self.assessment or self.assessment.mean_confidence is None:
            return None
        estimate = self.assessment.accuracy
        accuracy = estimate.accuracy if estimate and estimate.basis == SAMPLE_BASIS else None
        return ProgressStep(self.label_count, self.assessment.mean_confidence, accuracy)


class _TrainingData:
    """The arguments of a fit: the file's `rows`, then the auxiliary files' labeled rows.

    Attributes
    ----------
    y, first_y : each row's current label and its first one. Missing where it is not trained on
    sampling_methods : each row's `SamplingMethod`
    unlabeled_mask : the rows to predict: those of the file with no label, not even a copied one
    """

    def __init__(self, inputs: LabelingInputs, rows: np.ndarray) -> None:
        store, X, files = inputs.store, inputs.table.features, inputs.auxiliary_files
        X = X if len(rows) == len(X) else X.iloc[rows].reset_index(drop=True)
        if files:
            X = pd.concat([X, *(file.features[X.columns] for file in files)], ignore_index=True)
        training_rows = store.training_row_indices
        indices, labels = rows.searchsorted(training_rows), [store.labels[r] for r in training_rows]

        def build_target(names: list[str]) -> pd.Series:
            y = np.concatenate([np.full(len(rows), None), *(file.y for file in files)])
            y[indices] = names
            return inputs.normalize_class_names(pd.Series(y, dtype=object))

        self.rows, self.X, methods = rows, X, _map_provenances(store)
        self.y = build_target([label.name for label in labels])
        self.first_y = build_target([label.first_name for label in labels])
        self.sampling_methods = np.full(len(X), SamplingMethod.OTHER_FILE)
        self.sampling_methods[: len(rows)] = SamplingMethod.USER_SELECTED
        self.sampling_methods[indices] = [methods[label.provenance] for label in labels]
        self.unlabeled_mask = np.pad(~store.labeled_mask[rows], (0, len(X) - len(rows)))

    def select_file_rows(self, strategy: QueryStrategy, count: int, mask: np.ndarray) -> np.ndarray:
        """Return `count` unlabeled rows of the file outside `mask`, from a `strategy` on `X`."""
        excluded_mask = ~self.unlabeled_mask
        excluded_mask[: len(self.rows)] |= mask[self.rows]
        return self.rows[strategy(count, excluded_mask)]


def _map_provenances(store: AnnotationStore) -> dict[LabelProvenance, SamplingMethod]:
    """Return the sampling method that the estimator is given for each provenance of a label."""
    user_selected, partial_sample = SamplingMethod.USER_SELECTED, SamplingMethod.PARTIAL_SAMPLE
    random = partial_sample if store.sample_validity.has_removed_rows else SamplingMethod.RANDOM
    unfinished = user_selected if count_unfinished_labels(store) else partial_sample
    return dict.fromkeys(LabelProvenance, SamplingMethod.MODEL_SELECTED) | {
        LabelProvenance.USER_SELECTED: user_selected,
        LabelProvenance.INCOMPLETE: user_selected,
        LabelProvenance.DECLARED_RANDOM: random,
        LabelProvenance.SAMPLED: random,
        LabelProvenance.PARTLY_SAMPLED: unfinished,
    }


def fit_model(
    inputs: LabelingInputs, options: LabelOptions, rows: np.ndarray | None = None
) -> FitResult:
    """Fit and assess a model on `rows` of the table, which are by default all distinct rows.

    `rows` must be distinct and sorted, and include every labeled row.
    """
    rows = inputs.store.file.distinct_row_indices if rows is None else rows
    data = _TrainingData(inputs, rows)
    if data.y.nunique() < 2 and not inputs.codebook:
        return _build_result_without_model(inputs, data)
    case_sensitive = inputs.table.rules.case_sensitive
    target = parse_target(data.X, data.y, None, case_sensitive, inputs.normalized_codebook)
    first_indices = pd.Index(target.labels.classes).get_indexer(data.first_y)
    first_indices = np.where(first_indices < 0, target.labels.class_indices, first_indices)
    estimator = _build_estimator(inputs, options)
    try:
        model = _fit_functions[-1](estimator, data.X, target, data.sampling_methods, first_indices)
    except TooFewLabelsError as error:
        return replace(_build_result_without_model(inputs, data), no_model_reason=str(error))
    assessment = _assess_model(model, inputs, data, options.by)
    issues = _find_unconfirmed_issues(model, inputs.store, rows)
    strategy = partial(data.select_file_rows, QuerySelector(model, data.X).select)
    label_count = int(data.y.count())
    return FitResult(rows, label_count, assessment.n_counted, strategy, model, assessment, issues)


def _build_result_without_model(inputs: LabelingInputs, data: _TrainingData) -> FitResult:
    """Return a result whose query strategy selects rows unlike the labeled ones, if any exist."""
    select_rows = partial(select_novel_rows, data.X, pd.factorize(data.y)[0], inputs.table.rules)
    label_count = int(data.y.count())
    strategy = partial(data.select_file_rows, select_rows) if label_count else None
    return FitResult(data.rows, label_count, inputs.store.n_sampled, strategy)


def _build_estimator(inputs: LabelingInputs, options: LabelOptions) -> CoMetClassifier:
    """Return the unfitted estimator that `options` and the table's stored options specify."""
    rules, stored_options = inputs.table.rules, inputs.store.file.raw.options
    return CoMetClassifier(
        preset=options.preset,
        ranker=options.ranker,
        random_state=options.seed,
        verbose=options.verbose,
        teacher=options.teacher,
        class_weight=options.class_weight,
        embeddings=str(options.embeddings or stored_options.embeddings or AUTO_EMBEDDINGS),
        n_jobs=options.jobs,
        **rules.to_parameters(),
    )


def _assess_model(
    model: FittedTable, inputs: LabelingInputs, data: _TrainingData, by: str | None
) -> Assessment:
    """Return the assessment of `model`, with prevalences over all distinct rows of the file.

    Each class's `n_given` counts only a person's labels.
    """
    store, rows, distinct_rows = inputs.store, data.rows, inputs.store.file.distinct_row_indices
    indices, labels = distinct_rows.searchsorted(list(store.labels)), store.labels.values()
    names = inputs.normalize_class_names(pd.Series([label.name for label in labels], dtype=object))
    class_indices = np.full(len(distinct_rows), -1)
    class_indices[indices] = pd.Index(model.labels.classes).get_indexer(names)
    unchecked_mask = np.zeros(len(distinct_rows), bool)
    unchecked_mask[indices] = [label.provenance in UNCHECKED_PROVENANCES for label in labels]
    # For each row of the fit, its index among the distinct rows. It is 0 for an auxiliary row.
    population_indices = np.pad(distinct_rows.searchsorted(rows), (0, len(data.X) - len(rows)))
    subset = build_population_labels(model, data.unlabeled_mask)
    population = replace(
        subset,
        class_indices=class_indices,
        unverified_mask=unchecked_mask & (class_indices >= 0),
        labeled_indices=population_indices[subset.labeled_indices],
        unlabeled_indices=population_indices[subset.unlabeled_indices],
        groups=inputs.read_groups(by)[distinct_rows] if by else None,
    )
    assessment = assess_rows(model, data.unlabeled_mask, population)
    program_counts = data.y[: len(rows)][store.program_mask[rows]].value_counts().to_dict()
    per_class = {
        name: replace(metrics, n_given=metrics.n_given - program_counts.get(name, 0))
        for name, metrics in assessment.per_class.items()
    }
    return replace(assessment, per_class=per_class)


def _find_unconfirmed_issues(
    model: FittedTable, store: AnnotationStore, rows: np.ndarray
) -> tuple[LabelIssue, ...]:
    """Return the label issues among the file's `rows` that the user has not confirmed."""
    held_out, class_indices = model.build_held_out_frame(), model.labels.class_indices
    issues = held_out.iloc[find_label_issues(held_out.to_numpy(), class_indices[held_out.index])]
    names = held_out.columns[class_indices]
    return tuple(
        LabelIssue(int(rows[index]), names[index], proba.idxmax(), float(proba.max()))
        for index, proba in issues.iterrows()
        if index < len(rows) and not store.labels[rows[index]].is_confirmed
    )


def explain_rows(
    fit: FitResult, table: InputTable, rows: np.ndarray, verbose: bool = False
) -> pd.DataFrame:
    """Return the estimator's explanation of `rows` of `table`, with a `reason` in words.

    A reason is such as "rather than no, because tickets is 7 and plan is basic", or "rather than
    delivery, because message says 'refund', 'charged'; like row 17". The column `evidence` is its
    part after "because". The column `similar` has indices into `table`.
    """
    assert fit.model
    parsed, labels = fit.model.predictor.parse_table(table.features.iloc[rows]), fit.model.labels
    frame = explain_predictions(fit.model, parsed, verbose)
    columns = {name for names in frame["columns"] for name in names}
    cells = {name: table.raw.get_column(table.column_indices[name]).take(rows) for name in columns}
    reasons, evidence_texts, similar_rows = [], [], []
    for index, explanation in enumerate(frame.to_dict("records")):
        words = explanation.get("words", {})
        evidence = " and ".join(
            f"{name} says {', '.join(f"'{_shorten_text(word)}'" for word in words[name])}"
            if name in words
            else f"{name} is {_shorten_text(cells[name][index].as_py())}"
            for name in explanation["columns"]
        )
        reason = format_reason(explanation["runner_up"], evidence)
        # Rows of auxiliary files come last in the fit, and have no index in `table`.
        similar = [other for other in explanation["similar"] if other < len(fit.row_indices)]
        nearest_label = labels.classes[labels.class_indices[similar[0]]] if similar else None
        if "words" in explanation and nearest_label == explanation["label"]:
            reason += f"; like {describe_row(table.raw.index, fit.row_indices[similar[0]])}"
        reasons.append(reason)
        evidence_texts.append(evidence)
        similar_rows.append(fit.row_indices[similar].tolist())
    return frame.assign(reason=reasons, evidence=evidence_texts, similar=similar_rows)


def format_reason(runner_up: str | None, evidence: str) -> str:
    """Return "rather than `runner_up`, because `evidence`", without any part that is empty."""
    contrast = runner_up and f"rather than {unescape_formula(runner_up)}"
    return ", ".join(filter(None, [contrast, evidence and f"because {evidence}"]))


def _shorten_text(cell: object) -> str:
    """Return `cell` on one line of at most `_MAX_CELL_LENGTH` characters, or "blank"."""
    text = " ".join(str("" if cell is None else cell).split()) or "blank"
    return text if len(text) <= _MAX_CELL_LENGTH else f"{text[: _MAX_CELL_LENGTH - 3]}..."
