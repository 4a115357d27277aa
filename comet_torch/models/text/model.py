"""The default model of a table with text: co-training, or a distilled model of it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from comet_torch.models.base import Model, RoundHistory, RowVectors, cached_method
from comet_torch.models.dataset import TrainingTable
from comet_torch.models.distilled import distillation
from comet_torch.models.distilled.distillation import FAST_BUDGET, LogisticTargets, TransferSet
from comet_torch.models.distilled.model import SavedModel
from comet_torch.models.embeddings.embedder import Embedder
from comet_torch.models.tabular.model import TeacherSource
from comet_torch.models.text.cotraining import TextCoTraining
from comet_torch.models.text.features import RowFeatures, TextInput, split_text_columns, take_rows
from comet_torch.models.text.ranker import TextRanker
from comet_torch.models.text.relevance import are_class_names_misleading
from comet_torch.models.text.rounds import N_TEXT_ROUNDS
from comet_torch.models.text.vectorizer import ClassDescription, TextVectorizer
from comet_torch.models.text.weak_labels import fit_weak_labeler
from comet_torch.preprocessing.target_types import MULTICLASS
from comet_torch.preprocessing.type_inference import TypedTable
from comet_torch.utils.parallel import parallel_map

#: With more unlabeled rows, running the pretrained model on all would take most of the time.
MAX_EMBEDDED_ROWS = 10_000
_ROWS_PER_PHRASE = 3  # The weight of a class phrase in distillation. Chosen on the text suite.


class TextModel(Model):
    """Co-trains the views of a table's texts and other columns. The constructor runs the rounds.

    The rounds make the predictions, with two exceptions. A table with more than MAX_EMBEDDED_ROWS
    unlabeled rows is predicted by `distill`. With more labels than the rounds can use, a distilled
    model that also has the sentence embeddings and the weak labels predicts.

    Parameters
    ----------
    typed : the user's whole table, from which `table` was drawn
    classes : the description of each class, in the model's order
    teacher : a checkpoint to use in place of the shipped teacher, for the weak labels

    Attributes
    ----------
    rows, features : the labeled rows and then the pool, before and after vectorization
    """

    def __init__(
        self,
        table: TrainingTable,
        typed_table: TypedTable,
        classes: Sequence[ClassDescription],
        embedder: Embedder | None,
        teacher: TeacherSource,
        ranker: TextRanker,
        n_rounds: int,
    ) -> None:
        self.table, self._embedder, targets = table, embedder, table.targets
        used_cells = typed_table.parsed_frame.iloc[table.row_indices, table.featurizer.used_indices]
        parsed_frame = used_cells.reindex(columns=typed_table.parsed_frame.columns)
        self.featurizer, tabular_table = split_text_columns(table, parsed_frame)
        self.rows = self.featurizer.transform(parsed_frame)
        self.weak_labeler = fit_weak_labeler(tabular_table, len(classes), teacher)
        self._fit_vectorizers(classes)
        pairs = zip(self.features.texts, self._class_features, strict=True)
        if all(are_class_names_misleading(*pair, targets.class_indices) for pair in pairs):
            self._fit_vectorizers([ClassDescription("")] * len(classes))
        n_rounds = min(n_rounds, N_TEXT_ROUNDS)
        self.cotraining = TextCoTraining(
            self.features, self._class_features, targets, self.weak_labeler, ranker, n_rounds
        )
        self._is_large_table = len(typed_table.frame) - len(targets) > MAX_EMBEDDED_ROWS
        uses_all_labels = len(self.cotraining.labeled_indices) == targets.distinct_mask.sum()
        self.has_predicting_rounds = bool(uses_all_labels) and not self._is_large_table
        self._labeled, self._pool = slice(len(targets)), slice(len(targets), None)

    def _fit_vectorizers(self, classes: Sequence[ClassDescription]) -> None:
        """Fit a vectorizer to each text, and set the features of the rows and of `classes`."""
        self._classes, embedder = classes, self._embedder
        self.vectorizers = [TextVectorizer(x.tolist(), classes, embedder) for x in self.rows.texts]
        self._class_features = [vectorizer.class_features for vectorizer in self.vectorizers]
        self.features = self.vectorize(self.rows)

    def vectorize(self, rows: TextInput, include_sentences: bool = True) -> RowFeatures:
        """Return the features of `rows`, without weak labels."""
        pairs = zip(self.vectorizers, rows.texts, strict=True)
        texts = [vectorizer.transform(x.tolist(), include_sentences) for vectorizer, x in pairs]
        tabular = rows.tabular.rescaled.astype(np.float32) if rows.tabular else None
        return RowFeatures(tuple(texts), tabular)

    def predict_pool(self) -> np.ndarray:
        """Return the pool's (n_pool, n_classes) probabilities. Equal rows get equal ones."""
        if not len(pool := self.rows.take(self._pool)):
            return np.zeros((0, len(self._classes)))
        if self.has_predicting_rounds or self._is_large_table:
            return self.predict_proba(pool)
        auxiliary = self._stack_auxiliary(self.cotraining.get_features(None))[self._pool]
        return self._distill_with_auxiliary().predict_unweighted(pool.parsed_frame, auxiliary)

    def predict_proba(self, features: TextInput) -> np.ndarray:
        """Return (n_rows, n_classes) probabilities. Rows of the pool are looked up."""
        if self._is_large_table:
            return self.predict_proba_distilled(features)
        if not self.has_predicting_rounds:
            model, auxiliary = self._distill_with_auxiliary(), self._vectorize_new(features)
            return model.predict_unweighted(features.parsed_frame, self._stack_auxiliary(auxiliary))
        pool_proba, missing = self._index_pool_proba(), np.full(len(self._classes), np.nan)
        proba = np.array([pool_proba.get(key, missing) for key in features.hash_rows()])
        if (new_mask := np.isnan(proba[:, 0])).any():
            new_features = self._vectorize_new(features.take(new_mask))
            proba[new_mask] = _renormalize(self.cotraining.predict_proba(new_features))
        return proba

    def predict_proba_distilled(self, features: TextInput) -> np.ndarray:
        """Return the probabilities of `distill`, which does not run the pretrained model."""
        return self.distill().predict_unweighted(features.parsed_frame)

    @cached_method
    def _index_pool_proba(self) -> dict[bytes, np.ndarray]:
        """Return the pool's probabilities by row hash. Equal rows can differ by rounding."""
        proba = _renormalize(self.cotraining.proba[len(self.cotraining.labeled_indices) :])
        return dict(zip(self.rows.take(self._pool).hash_rows(), proba, strict=True))

    def _vectorize_new(self, rows: TextInput, folds: np.ndarray | None = None) -> RowFeatures:
        """Return the features of `rows` with weak labels, which are out-of-fold given `folds`."""
        features, labeler = self.vectorize(rows, not self._is_large_table), self.weak_labeler
        if not (labeler and rows.tabular):
            return features
        if folds is None:
            return replace(features, weak_labels=labeler.predict(rows.tabular))
        return replace(features, weak_labels=labeler.predict_out_of_fold(rows.tabular, folds))

    def predict_held_out(self) -> np.ndarray:
        """Return the labeled rows' out-of-fold probabilities, by the model that labels the rest."""
        targets, cotraining = self.table.targets, self.cotraining
        if not len(folds := targets.fold_indices):
            return np.zeros((0, len(self._classes)))
        if not self.has_predicting_rounds:
            features = take_rows(cotraining.get_features(None), self._labeled)
            return self._predict_by_fold(self.rows.take(self._labeled), features, folds)
        first_indices = np.unique(targets.duplicate_groups, return_index=True)[1]
        indices = cotraining.labeled_indices.searchsorted(first_indices[targets.duplicate_groups])
        return _renormalize(np.array(cotraining.predict_folds())[folds, indices])

    def predict_out_of_fold(self, features: TextInput, fold_indices: np.ndarray) -> np.ndarray:
        """Return each row's probabilities from a distilled model that saw no label of its fold."""
        vectorized = self._vectorize_new(features, fold_indices)
        return self._predict_by_fold(features, vectorized, fold_indices)

    def _predict_by_fold(
        self, rows: TextInput, features: RowFeatures, folds: np.ndarray
    ) -> np.ndarray:
        """Distill a model for each of `folds`, and predict that fold's `rows` with it."""
        transfer_set, auxiliary = self._build_transfer_set(), self._stack_auxiliary(features)
        fold_proba = self.cotraining.predict_folds()
        proba = np.empty((len(rows), len(self._classes)))

        def predict_fold(fold: int) -> None:
            model, mask = self._distill_fold(transfer_set, fold_proba[fold], fold), folds == fold
            proba[mask] = model.predict_unweighted(rows.parsed_frame[mask], auxiliary[mask])

        parallel_map(predict_fold, np.unique(folds))
        return proba

    def distill_if_large(self, typed_table: TypedTable) -> SavedModel | None:
        """Return `distill` if the table has too many rows for the pretrained model."""
        return self.distill() if self._is_large_table else None

    @cached_method
    def distill(self) -> SavedModel:
        """Return a distilled model that needs only the rows. It is linear in their words."""
        targets, mlp_targets = self._build_targets(self.cotraining.proba, None), None
        if self.weak_labeler:
            proba = MULTICLASS.compute_proba(self.weak_labeler.predict_table(None))
            mlp_targets = distillation.MLPTargets(self.rows.parsed_frame, proba)
        transfer_set, seed = self._build_transfer_set(), self.table.seed
        return distillation.distill(transfer_set, FAST_BUDGET, seed, mlp_targets, targets)

    @cached_method
    def _distill_with_auxiliary(self) -> SavedModel:
        """Return the model that predicts when there are more labels than the rounds can use."""
        return self._distill_fold(self._build_transfer_set(), self.cotraining.proba, None)

    def _distill_fold(
        self, transfer_set: TransferSet, proba: np.ndarray, hidden_fold: int | None
    ) -> SavedModel:
        """Distill the run that gave `proba` into a model that takes `_stack_auxiliary` inputs."""
        auxiliary = self._stack_auxiliary(self.cotraining.get_features(hidden_fold))
        targets = self._build_targets(proba, hidden_fold)._replace(auxiliary=auxiliary)
        return distillation.distill(transfer_set, FAST_BUDGET, self.table.seed, None, targets)

    def _build_targets(self, proba: np.ndarray, hidden_fold: int | None) -> LogisticTargets:
        """Return the labels outside `hidden_fold`, and the pool's part of the rounds' `proba`."""
        targets, mask = self.table.targets, np.ones(len(self.rows), bool)
        mask[self._labeled] = targets.distinct_mask & (targets.fold_indices != hidden_fold)
        one_hot = np.eye(len(self._classes))[targets.class_indices]
        pool_proba = proba[len(self.cotraining.labeled_indices) :]
        return LogisticTargets(np.vstack([one_hot, pool_proba]), mask)

    def _stack_auxiliary(self, features: RowFeatures) -> np.ndarray:
        """Return the sentence embeddings, unless the table is large, and then the weak labels."""
        texts = () if self._is_large_table else features.texts
        parts = [text.sentence_embeddings for text in texts]
        zeros = np.zeros((len(features), len(self._classes)), np.float32)
        parts.append(zeros if features.weak_labels is None else features.weak_labels)
        return np.hstack([part for part in parts if part is not None])

    def _build_transfer_set(self) -> TransferSet:
        """Encode the table's rows for distillation. This is not cached, to save memory."""
        # The encoder orders the columns by their content, so that the table's order has no effect.
        frame, featurizer = self.rows.parsed_frame, self.table.featurizer
        indices = pd.unique(featurizer.encoder.source_indices)
        return TransferSet(frame, featurizer.schema, indices, self.describe_text())

    def describe_text(self) -> distillation.TextSpec:
        """Return what distillation needs to know of the texts and of the weak labels."""
        phrases = [entry.phrases * _ROWS_PER_PHRASE for entry in self._classes]
        return distillation.TextSpec(
            column_groups=self.featurizer.column_groups,
            class_phrases=[*class_phrases for class_phrases in phrases],
            phrase_proba=np.eye(len(phrases)).repeat(list(map(len, phrases)), axis=0),
            embedder=self._embedder,
            mlp_teacher=self.weak_labeler.to_mlp_teacher() if self.weak_labeler else None,
        )

    def get_history(self) -> RoundHistory:
        """Return the statistics of the rounds, and the round in which each pool row settled."""
        history = self.cotraining.history
        condition = "n_rounds" if len(self.table.pool_indices) else "no_unlabeled"
        return RoundHistory(history.to_frame(), history.settling_rounds, condition)

    def get_row_vectors(self) -> RowVectors:
        """Return the vectors of the longest text. The class descriptions count as labeled rows."""
        text, names = self.features.texts[0], self._class_features[0]
        rows, classes = (x.tfidf if x.embeddings is None else x.embeddings for x in (text, names))
        stack = sparse.vstack if text.embeddings is None else np.vstack
        word_presence = (text.keywords[self._pool] > 0).astype(float)
        labeled, words = stack([rows[self._labeled], classes]), self.vectorizers[0].word_tfidf.terms
        return RowVectors(rows[self._pool], labeled, word_presence, words)


def _renormalize(proba: np.ndarray) -> np.ndarray:
    """Rescale the rounds' float32 probabilities so that they sum to 1 in float64."""
    return proba / proba.sum(axis=1, keepdims=True, dtype=np.float64)
