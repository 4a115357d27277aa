"""The steps of a fit: infer the column types, encode the rows, train the model, predict."""

import os
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from comet_torch.cotraining.loop import N_ROUNDS
from comet_torch.cotraining.model import CoTrainer, PaperModel
from comet_torch.cotraining.presets import get_preset
from comet_torch.cotraining.rankers import loading
from comet_torch.cotraining.strategies import resolve_ranker
from comet_torch.cotraining.views import ViewConfiguration
from comet_torch.estimator import text_columns
from comet_torch.estimator.explanation import TabularExplainer, TextExplainer
from comet_torch.estimator.fitted_table import AuxiliaryModels, FittedTable, PredictedRows
from comet_torch.learners.views import resolve_views
from comet_torch.models.base import Explainer, Model
from comet_torch.models.dataset import TrainingTable, build_training_table
from comet_torch.models.embeddings.embedder import Embedder
from comet_torch.models.predictor import Predictor
from comet_torch.models.provenance import TEXT_PRESET
from comet_torch.models.tabular.model import TabularModel
from comet_torch.models.text.model import TextModel
from comet_torch.models.text.vectorizer import ClassDescription
from comet_torch.preprocessing import type_inference, validation
from comet_torch.preprocessing.codebook import CodebookEntry
from comet_torch.preprocessing.column_rules import ColumnRules
from comet_torch.preprocessing.labels import Labels
from comet_torch.preprocessing.type_inference import Schema, TypedTable, build_typed_table
from comet_torch.utils.embedding_names import AUTO_EMBEDDINGS, NO_EMBEDDINGS
from comet_torch.utils.messages import create_progress_bar
from comet_torch.utils.parallel import limit_threads


class TooFewLabelsError(ValueError):
    """The codebook has two classes, but neither labels nor a text column can separate them."""


@dataclass(eq=False, repr=False)
class CoMetParameters(BaseEstimator):
    """The constructor of `CoMetClassifier`, which inherits and documents these parameters."""

    preset: str = "default"
    ranker: Any = "neural"
    n_rounds: int = N_ROUNDS
    views: Any = None
    estimator: Any = None
    unlabeled: Any = "auto"
    random_state: Any = 0
    verbose: bool = False
    _: KW_ONLY
    kinds: dict[Any, str] | None = None
    decimal: str | None = None
    dates: str | None = None
    case_sensitive: bool = False
    teacher: str | os.PathLike | None = None
    class_weight: dict[Any, float] | str | None = None
    embeddings: str | os.PathLike | None = AUTO_EMBEDDINGS
    codebook: Any = None
    n_jobs: int | None = -1


def fit_table(
    params: CoMetParameters,
    frame: pd.DataFrame,
    target: validation.ParsedTarget,
    sampling_methods: np.ndarray,
    initial_class_indices: np.ndarray | None = None,
) -> FittedTable:
    """Fit the model that a `CoMetClassifier` specifies to `frame`, and predict its unlabeled rows.

    Parameters
    ----------
    params : the estimator, which is not modified. `target` supersedes `unlabeled` and `codebook`.
    sampling_methods : (n_rows,) the `SamplingMethod` of each labeled row
    initial_class_indices : (n_rows,) each row's first unassisted label, against which the model is
        assessed. A row with -1 has none, and is not assessed. By default, the labels of `target`.
    """
    if not isinstance(params.n_rounds, Integral) or params.n_rounds < 0:
        raise ValueError(f"n_rounds must be a non-negative integer, got {params.n_rounds!r}.")
    labels, seed = target.labels, _resolve_seed(params)
    classes, class_order, y = _number_classes(labels)
    entries = [target.rules.find_entry(name) or CodebookEntry(name) for name in classes.tolist()]
    descriptions = text_columns.build_class_descriptions(entries)
    views = None if params.views is None else resolve_views(params.views, frame.columns)
    with limit_threads(params.n_jobs):
        typed_table, embedder = _infer_columns(params, frame, target, y, descriptions, views, seed)
        embed = embedder.embed_texts if embedder else None
        table = build_training_table(typed_table, y, seed, sampling_methods, embed)
        if target.has_ambiguous_marker:
            validation.check_unlabeled_marker(table.features.values, y[table.row_indices] < 0)
        required_indices = table.featurizer.used_indices
        if params.estimator is not None and views:
            required_indices = np.union1d(*views)
        cells = frame.iloc[table.row_indices, required_indices].reindex(columns=frame.columns)
        if params.estimator is not None:  # A custom estimator may take the raw cells.
            table = replace(table, features=replace(table.features, frame=cells))

        uses_text = _uses_text(params, typed_table.schema)
        _check_enough_labels(table.n_classes, uses_text, descriptions)
        auxiliary = _create_auxiliary_models(params, table, views, classes)
        model, explainer = _create_model(params, typed_table, descriptions, embedder, auxiliary)
        model.fit()
        predictor = Predictor(
            featurizer=model.featurizer,
            model=model,
            classes_=labels.classes,
            class_order=class_order,
            required_indices=required_indices,
            decision_weights=np.ones(len(classes)),
            n_jobs=params.n_jobs,
            distilled_model=model.distill_if_large(typed_table),
            target_type=labels.target_type,
        )
        predicted = _predict_outside_pool(table, predictor, typed_table, y, params.verbose)
        if initial_class_indices is None:
            initial_class_indices = labels.class_indices
        fitted = FittedTable(
            model=model,
            predictor=predictor,
            explainer=explainer,
            auxiliary=auxiliary,
            embedder=embedder,
            frame=cells,
            index=frame.index,
            labels=labels,
            initial_class_indices=initial_class_indices[table.labeled_indices],
            predicted_rows=predicted,
            columns=_describe_columns(table),
            notes=_collect_notes(labels, typed_table, auxiliary.trainer.view_config, uses_text),
        )
        weights = validation.compute_decision_weights(
            params.class_weight, labels, target.rules, lambda: fitted.proba.mean(axis=0)
        )
    return replace(fitted, predictor=replace(predictor, decision_weights=weights))


def _infer_columns(
    params: CoMetParameters,
    frame: pd.DataFrame,
    target: validation.ParsedTarget,
    y: np.ndarray,
    classes: list[ClassDescription],
    views: list[np.ndarray] | None,
    seed: int,
) -> tuple[TypedTable, Embedder | None]:
    """Return `frame` with the inferred kind of each column, and the embedder for its text."""
    rules = ColumnRules(params.kinds or {}, params.decimal, params.dates, params.case_sensitive)
    uses_ensemble = get_preset(params.preset).uses_ensemble
    view_columns = np.union1d(*views) if views else None
    table = build_typed_table(frame, y, rules, view_columns, target.n_header_rows)
    embeddings = str(params.embeddings or NO_EMBEDDINGS)
    if embeddings == AUTO_EMBEDDINGS and not uses_ensemble:
        embeddings = NO_EMBEDDINGS  # The paper's learners use an encoder only if one is named.
    is_default_model = uses_ensemble and view_columns is None and params.estimator is None
    if is_default_model and target.rules.codebook:
        table = text_columns.promote_repeated_text(table, y, classes, embeddings)
    cells, schema, teacher = table.parsed_frame, table.schema, params.teacher
    embedder, notes = text_columns.select_table_embedder(cells, schema, embeddings, params.verbose)
    if is_default_model:
        table = text_columns.drop_uninformative_text(table, y, classes, embedder, seed, teacher)
    return replace(table, notes=[*table.notes, *notes]), embedder


def _create_auxiliary_models(
    params: CoMetParameters, table: TrainingTable, views: list | None, classes: np.ndarray
) -> AuxiliaryModels:
    """Validate the views, the ranker and the teacher, and return the untrained auxiliary models.

    A custom ranker is loaded now, because its file may be deleted before the loop runs.
    """
    preset, ranker, schema = get_preset(params.preset), params.ranker, table.featurizer.schema
    labeled_classes = classes[: table.n_classes]
    view_config = ViewConfiguration(table, preset, views, params.estimator, labeled_classes)
    if loading.get_trained_preset(ranker) == TEXT_PRESET:
        had_text = type_inference.UNINFORMATIVE_TEXT_KIND in schema.kinds
        if not (_uses_text(params, schema) or had_text):
            raise ValueError("A text ranker needs preset='default' and a column of text.")
        ranker = "neural"
    elif not (isinstance(ranker, str) and ranker in loading.SHIPPED_RANKER_NAMES):
        ranker = resolve_ranker(ranker, preset.name)
    trainer = CoTrainer(view_config, ranker, params.n_rounds, classes)
    tabular_model = TabularModel(table, params.teacher)
    return AuxiliaryModels(tabular_model, trainer, params.n_jobs, params.verbose)


def _uses_text(params: CoMetParameters, schema: Schema) -> bool:
    """Return whether the fit is that of a `TextModel`."""
    return get_preset(params.preset).uses_ensemble and bool(schema.text_indices)


def _create_model(
    params: CoMetParameters,
    typed_table: TypedTable,
    classes: list[ClassDescription],
    embedder: Embedder | None,
    auxiliary: AuxiliaryModels,
) -> tuple[Model, Explainer]:
    """Return the model and its explainer. This is the only place that selects among models."""
    baseline, table = auxiliary.tabular_model, auxiliary.tabular_model.table
    if _uses_text(params, typed_table.schema):
        # A ranker for the paper's loop affects only `cotrained_`.
        ranker = loading.find_text_ranker(params.ranker) or loading.find_text_ranker("neural")
        assert ranker is not None
        teacher, n_rounds = params.teacher, params.n_rounds
        model = TextModel(table, typed_table, classes, embedder, teacher, ranker, n_rounds)
        return model, TextExplainer(model)
    if get_preset(params.preset).uses_ensemble:
        return baseline, TabularExplainer(baseline)
    paper_model = PaperModel(baseline, auxiliary.trainer, auxiliary.run_cotraining())
    return paper_model, TabularExplainer(paper_model)


def _resolve_seed(params: CoMetParameters) -> int:
    if isinstance(params.random_state, Integral):
        return int(params.random_state)
    if params.random_state is None:  # Fresh entropy leaves NumPy's global state unchanged.
        return int(np.random.default_rng().integers(2**31))
    return int(check_random_state(params.random_state).randint(2**31))


def _number_classes(labels: Labels) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Renumber the classes by first appearance, so that their names cannot affect the model.

    Classes that only the codebook has come last. Returns the classes in the new order, the new
    index of each of `labels.classes`, and the new class index of each row, or -1.
    """
    labeled_classes = labels.class_indices[labels.labeled_mask]
    appearance = pd.unique(np.append(labeled_classes, range(len(labels.classes))))
    order = appearance.argsort()
    return labels.classes[appearance], order, np.append(order, -1)[labels.class_indices]


def _check_enough_labels(n_classes: int, uses_text: bool, classes: list[ClassDescription]) -> None:
    """Raise TooFewLabelsError unless two classes have labels or text can be matched to names."""
    if n_classes >= 2 or (uses_text and any(description.phrases for description in classes)):
        return
    remedy = "the classes' names are only codes. Add a description of each to the codebook"
    if not uses_text:
        remedy = (
            "only the default preset, on a column of text, can start from the classes' names. If a "
            "column holds text, give its kind (--kind COLUMN=text, or kinds=)"
        )
    raise TooFewLabelsError(
        f"Fewer than two classes have a label, and {remedy}, or label a few rows of each class."
    )


def _predict_outside_pool(
    table: TrainingTable, predictor: Predictor, all_rows: TypedTable, y: np.ndarray, verbose: bool
) -> PredictedRows:
    """Predict the unlabeled rows outside the pool. A distilled model predicts the pool too."""
    mask = y < 0
    if not predictor.distilled_model:
        mask[table.pool_indices] = False
    rows = np.flatnonzero(mask)
    with create_progress_bar("labelling", len(rows), "row", verbose) as bar:
        return PredictedRows(rows, predictor.predict_unweighted(all_rows, rows, bar.update))


def _describe_columns(table: TrainingTable) -> pd.DataFrame:
    """Return each column's `kind`, whether it is `used`, and whether it is `embedded`."""
    encoder = table.featurizer.encoder
    kinds = pd.Series(encoder.kinds, index=table.featurizer.schema.columns)
    embedded_mask = np.isin(np.arange(len(kinds)), encoder.embedded_indices)
    used_mask = ~kinds.isin(type_inference.UNUSED_KINDS)
    kinds = kinds.replace(type_inference.UNINFORMATIVE_TEXT_KIND, "text")
    return pd.DataFrame({"kind": kinds, "used": used_mask, "embedded": embedded_mask})


def _collect_notes(
    labels: Labels, table: TypedTable, view_config: ViewConfiguration, uses_text: bool
) -> list[str]:
    """Return the warnings about the labels, the columns and the views."""
    notes = [*labels.notes, *labels.codebook_notes, *table.notes]
    if not uses_text:  # On text, a class's name makes up for missing labels.
        notes += [*labels.describe_rare_classes(), *labels.describe_unlabeled_classes()]
    names = table.schema.columns
    if leaks := names[np.array(table.schema.kinds) == type_inference.LEAK_KIND].tolist():
        notes.append(
            f"Left out as filled mostly on labelled rows: {', '.join(map(repr, leaks))}. Give "
            "such a column's kind to learn from it all the same."
        )
    first_view, second_view = (names[view].tolist() for view in view_config.columns)
    if not view_config.preset.uses_ensemble and first_view == second_view:
        notes.append(
            f"There is no second view, because {first_view[0]!r} is the only usable column: both "
            "learners see it, so co-training is only self-training."
        )
    return notes
