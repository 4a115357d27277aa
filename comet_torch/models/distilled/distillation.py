"""Knowledge distillation: train a small, fast `SavedModel` on another model's probabilities.

The same model labels large tables, fills the review page's lists, attributes predictions to words
and is written by `save`. Those uses differ in their `DistillationBudget`.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse, islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from comet_torch.models.distilled import privacy
from comet_torch.models.distilled.columns import SavedColumn, parse_columns
from comet_torch.models.distilled.model import SavedModel, compute_histograms
from comet_torch.models.distilled.network import DistilledNetwork, InputEncoder, Layer, apply_layers
from comet_torch.models.distilled.solvers import DistillationBudget, fit_logistic, fit_mlp
from comet_torch.models.distilled.terms import Matrix, TermVectors, TextWeights, build_term_vectors
from comet_torch.models.embeddings.embedder import Embedder
from comet_torch.preprocessing.parsing import ValueFormat
from comet_torch.preprocessing.tokenization import WhitespaceTokenCounts
from comet_torch.preprocessing.type_inference import Schema

#: For a model that is written to a file. Chosen on the tuning suite and the text suite.
EXPORT_BUDGET = DistillationBudget(
    hidden_size=128, n_mlp_steps=2500, whiten=True, l2_penalty=0.05, n_logistic_steps=40
)
#: For a model that is trained while the user waits for a fit or an explanation.
FAST_BUDGET = DistillationBudget(
    hidden_size=96, n_mlp_steps=1000, whiten=False, l2_penalty=0.05, n_logistic_steps=20
)
_MIN_LEVEL_ROWS, _MAX_LEVELS, _MAX_INDICATORS = 2, 100, 1200


class MLPTeacher(NamedTuple):
    """The model that the MLP imitates.

    Attributes
    ----------
    points : (n_rows, n_features) that model's features of the training table, to find neighbors
    predict_proba : from parsed rows to (n_rows, n_classes) probabilities
    """

    points: np.ndarray
    predict_proba: Callable[[pd.DataFrame], np.ndarray]


@dataclass(frozen=True, kw_only=True)
class TextSpec:
    """The texts that a distilled model reads.

    Attributes
    ----------
    column_groups : for each text, the indices of the table's columns that it joins
    class_phrases, phrase_proba : the codebook's phrases and their (n_phrases, n_classes) one-hot
        labels, which are added to the training rows
    mlp_teacher : the model of the other columns, if they are informative
    """

    column_groups: Sequence[np.ndarray]
    class_phrases: list[str]
    phrase_proba: np.ndarray
    embedder: Embedder | None
    mlp_teacher: MLPTeacher | None


class TransferSet:
    """The rows of a table, encoded for distillation. No label is used, so folds can share one.

    Parameters
    ----------
    parsed_frame : the rows, as `schema` parses them
    column_indices : the columns that the distilled model reads
    raw_frame : the same rows before parsing, for a model that will be written to a file. That model
        parses raw cells itself and is anonymized: it has no identifier, and reveals no single cell
    formats : the formats of the columns that were parsed before `schema` saw them
    """

    def __init__(
        self,
        parsed_frame: pd.DataFrame,
        schema: Schema,
        column_indices: np.ndarray,
        text: TextSpec | None = None,
        raw_frame: pd.DataFrame | None = None,
        formats: Mapping[Hashable, ValueFormat] = frozendict(),
    ) -> None:
        self.schema, self.text, self._anonymize = schema, text, raw_frame is not None
        self.columns = self._build_columns(parsed_frame, column_indices, formats)
        frame = parsed_frame if raw_frame is None else raw_frame
        self.arrays = parse_columns(frame, self.columns, schema.rules)
        self.encoder = InputEncoder.fit(self.arrays, self.columns, self._anonymize)
        self.inputs = self.encoder.transform_dense(self.arrays)
        self.texts = [self._encode_text(text, x) for x in text.column_groups] if text else []

    def _build_columns(
        self, frame: pd.DataFrame, indices: np.ndarray, formats: Mapping[Hashable, ValueFormat]
    ) -> list[SavedColumn]:
        """Describe the columns at `indices`, with the most frequent levels of the nominal ones."""
        names, kinds = self.schema.columns.tolist(), self.schema.kinds
        n_nominal = sum(kinds[index] == "nominal" for index in indices)
        max_levels = min(_MAX_LEVELS, max(2, _MAX_INDICATORS // max(1, n_nominal)))
        # Duplicate rows count once, unless most rows are duplicates.
        distinct_mask = ~frame.iloc[:, indices].duplicated().to_numpy()
        frame = frame[distinct_mask] if distinct_mask.mean() > 0.5 else frame
        columns = []
        for index in indices.tolist():
            value_format = self.schema.formats.get(names[index]) or formats.get(names[index])
            value_format = privacy.remove_free_text_unit(value_format) if value_format else None
            column = SavedColumn(names[index], index, kinds[index], value_format)
            if column.kind == "nominal":
                counts = frame.iloc[:, index].value_counts()
                levels = iter(counts.index[counts >= _MIN_LEVEL_ROWS])
                levels = filterfalse(privacy.has_identifier, levels) if self._anonymize else levels
                hashed_levels = privacy.HashedTerms.from_terms(islice(levels, max_levels))
                column = replace(column, levels=hashed_levels)
            columns.append(column)
        return columns

    def _encode_text(self, text: TextSpec, column_group: np.ndarray) -> _EncodedText:
        """Select the vocabularies of one text, and encode the rows and then the class phrases."""
        positions = [column.position for column in self.columns if column.kind == "text"]
        column_indices = list(map(positions.index, column_group))
        texts, phrases = self.arrays.join_texts(column_indices), text.class_phrases
        corpus = list(map(privacy.remove_identifiers, texts)) if self._anonymize else texts
        parts = build_term_vectors(corpus, phrases, text.phrase_proba.shape[1], text.embedder)
        token_counts = WhitespaceTokenCounts.from_texts([*texts, *phrases])
        return _EncodedText(column_indices, parts, [part.transform(token_counts) for part in parts])


class _EncodedText(NamedTuple):
    """The vocabularies of one text, and the block of features that each of them gives."""

    column_indices: list[int]
    parts: list[TermVectors]
    blocks: list[Matrix]


class MLPTargets(NamedTuple):
    """Rows like those of the transfer set, and the probabilities that the MLP is to give them."""

    frame: pd.DataFrame
    proba: np.ndarray


class LogisticTargets(NamedTuple):
    """The probabilities that the logistic regression is to give the rows of the transfer set.

    Attributes
    ----------
    row_mask : (n_rows,) the rows to train on
    auxiliary : (n_rows, n_features + n_classes) further features, and then another model's logits.
        The distilled model then needs them for every prediction, and cannot be written to a file
    """

    proba: np.ndarray
    row_mask: np.ndarray
    auxiliary: np.ndarray | None = None


def distill(
    transfer_set: TransferSet,
    budget: DistillationBudget,
    seed: int,
    mlp_targets: MLPTargets | None,
    logistic_targets: LogisticTargets | None = None,
) -> SavedModel:
    """Train a `SavedModel` on the given targets. Its classes are their column indices.

    An MLP reads the numbers and categories. With text, a logistic regression is then fitted on all
    columns, with the MLP's logits as an offset. At least one of the two must have targets.
    """
    targets = mlp_targets or logistic_targets
    assert targets
    schema, columns, encoder = transfer_set.schema, transfer_set.columns, transfer_set.encoder
    n_inputs, n_classes = transfer_set.inputs.shape[1], targets.proba.shape[1]
    layers = [_create_zero_layer(n_inputs, 0), _create_zero_layer(0, n_classes)]
    if mlp_targets:
        inputs = encoder.transform_dense(parse_columns(mlp_targets.frame, columns, schema.rules))
        layers = fit_mlp(inputs, mlp_targets.proba, budget, seed)
    model = SavedModel(
        classes_=np.arange(n_classes),
        columns=columns,
        n_features_in_=len(schema.columns),
        rules=replace(schema.rules, kinds={}),
        network=_build_network(encoder, layers, _create_zero_layer(n_inputs, n_classes)),
        texts=[],
        decision_weights=np.ones(n_classes),
        histograms=compute_histograms(transfer_set.arrays, columns, encoder),
        input_means=transfer_set.inputs.mean(axis=0),
    )
    if logistic_targets:
        return _add_logistic(model, layers, transfer_set, logistic_targets, budget)
    return model


def _create_zero_layer(n_inputs: int, n_outputs: int) -> Layer:
    return np.zeros((n_inputs, n_outputs), np.float32), np.zeros(n_outputs, np.float32)


def _build_network(encoder: InputEncoder, layers: list[Layer], skip: Layer) -> DistilledNetwork:
    """Return the MLP of `layers`, with the linear layer `skip` from its inputs to its logits."""
    first_layer = np.hstack([layers[0][0], skip[0]]), np.append(layers[0][1], skip[1])
    return DistilledNetwork(encoder, [first_layer, *layers[1:]])


def _add_logistic(
    model: SavedModel,
    layers: list[Layer],
    transfer_set: TransferSet,
    targets: LogisticTargets,
    budget: DistillationBudget,
) -> SavedModel:
    """Return `model` with a logistic regression, whose offset is the MLP of these `layers`."""
    assert transfer_set.text
    inputs, phrase_proba = transfer_set.inputs, transfer_set.text.phrase_proba
    (n_phrases, n_classes), auxiliary = phrase_proba.shape, targets.auxiliary
    scale = np.float32(1 / np.sqrt(2 * inputs.var(axis=0).sum() + 1))
    # The class phrases are rows whose other columns have their mean values.
    inputs = np.vstack([inputs, np.tile(inputs.mean(axis=0), (n_phrases, 1))])
    auxiliary = np.zeros_like(targets.proba, np.float32) if auxiliary is None else auxiliary
    features, logits = np.hsplit(np.pad(auxiliary, [(0, n_phrases), (0, 0)]), [-n_classes])
    offsets = logits + apply_layers(inputs @ layers[0][0] + layers[0][1], layers[1:])
    offsets -= offsets.mean(axis=1, keepdims=True)
    blocks = [inputs * scale, features, *[*text.blocks for text in transfer_set.texts]]
    rows = np.flatnonzero(np.append(targets.row_mask, np.ones(n_phrases)))
    proba = np.vstack([targets.proba, phrase_proba])[rows]
    fit = fit_logistic([block[rows] for block in blocks], offsets[rows], proba, budget)

    weights, factor = iter(fit.block_weights), fit.offset_weight
    skip_layer = next(weights) * scale, fit.intercepts.astype(np.float32)
    auxiliary_weights = np.vstack([next(weights), factor * np.eye(n_classes, dtype=np.float32)])
    texts = [
        TextWeights(indices, [part.to_term_weights(next(weights)) for part in parts])
        for indices, parts, _ in transfer_set.texts
    ]
    layers = [*layers[:-1], (factor * layers[-1][0], factor * layers[-1][1])]
    network = _build_network(transfer_set.encoder, layers, skip_layer)
    return replace(model, network=network, texts=texts, auxiliary_weights=auxiliary_weights)
