"""Measure the accuracy of the text model, its ablations, its baselines and active learning."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from comet_torch.labeling.queries import select_queries
from comet_torch.models.embeddings.embedder import select_embedder
from comet_torch.models.text.rounds import FIXED_WEIGHTS
from comet_torch.training.comparison.runner import ResultRecords
from comet_torch.training.datasets import Dataset
from comet_torch.utils.atomic_files import write_file
from comet_torch.utils.embedding_names import AUTO_EMBEDDINGS, ENGLISH_MODEL
from experiments.harness import ExperimentContext
from experiments.text.baselines import extract_features, fit_and_predict
from experiments.text.rankers import load_held_out_ranker
from experiments.text.trials import DEFAULT_LABEL_COUNT, N_SEEDS, TextTrial, run_on_tables

LABEL_COUNTS = (0, 20, 100, 300)
LARGE_LABEL_COUNT = 400  # For the baselines that active learning is compared with.
#: The (sampled, reviewed) row counts of each pass: `--sample 40`, then `--review 20` three times.
PASSES = ((40, 0), (0, 20), (0, 20), (0, 20))


def _evaluate_classifier(
    trial: TextTrial, method: str, n_labels: int = DEFAULT_LABEL_COUNT, **params: Any
) -> dict[str, Any]:
    """Return the scores on the unlabeled rows of a classifier with the constructor's `params`."""
    labeled_indices, unlabeled_indices = np.split(trial.permutation, [n_labels])
    model = trial.fit_classifier(labeled_indices, **params)
    predictions = model.labels_.iloc[unlabeled_indices]
    y_pred = predictions["label"].to_numpy()
    record = trial.score_labels(method, n_labels, y_pred, unlabeled_indices)
    record["confidence"] = predictions["confidence"].mean()
    if not params and n_labels == DEFAULT_LABEL_COUNT and (estimate := model.assess().accuracy):
        record |= {"stated": estimate.accuracy, "low": estimate.low, "high": estimate.high}
    return record


def _evaluate_default_ranker(trial: TextTrial) -> Iterator[dict]:
    """Vary the label count, the codebook, the embedding model and the class names."""
    for n_labels in LABEL_COUNTS:
        yield _evaluate_classifier(trial, "default", n_labels)
        if n_labels:
            yield _evaluate_classifier(trial, "no codebook", n_labels, codebook=None)
    yield _evaluate_classifier(trial, "no model", embeddings=None)
    labeled_indices, unlabeled_indices = np.split(trial.permutation, [DEFAULT_LABEL_COUNT])
    names = np.array(trial.class_names, object)
    class_indices = names.searchsorted(trial.y_true)
    renamings = {"coded names": np.arange(len(names)), "wrong names": np.roll(names, 1)}
    for method, aliases in renamings.items():
        model = trial.fit_classifier(
            labeled_indices, y_true=aliases[class_indices], codebook=aliases.tolist()
        )
        y_pred = names[pd.Index(aliases).get_indexer(model.transduction_[unlabeled_indices])]
        yield trial.score_labels(method, DEFAULT_LABEL_COUNT, y_pred, unlabeled_indices)


def _evaluate_ranker_ablations(trial: TextTrial) -> Iterator[dict]:
    """Replace the network by fixed weights, by a network without rounds, and by a forest."""
    network, forest = (
        load_held_out_ranker(trial.dataset, trial.context, kind) for kind in ("neural", "forest")
    )
    yield _evaluate_classifier(trial, "fixed weights", ranker=network.with_network(FIXED_WEIGHTS))
    yield _evaluate_classifier(trial, "no rounds", n_rounds=0)
    yield _evaluate_classifier(trial, "forest", ranker=forest)


def _evaluate_baselines(trial: TextTrial) -> Iterator[dict]:
    """Evaluate logistic regression on English embeddings, on comet_torch's, and on TF-IDF."""
    texts = trial.frame.iloc[:, 0].dropna().astype(str)
    embedder = select_embedder(AUTO_EMBEDDINGS, texts, False)[0]
    model_names = {
        "script": ENGLISH_MODEL,
        "script, same model": embedder.name if embedder else None,
        "TF-IDF": None,
    }
    for method, model_name in model_names.items():
        X = extract_features(trial.frame, trial.class_names, model_name)
        for n_labels in LABEL_COUNTS:
            labeled_indices, unlabeled_indices = np.split(trial.permutation, [n_labels])
            variants = {f"{method}, with names": trial.class_names}
            if n_labels:
                variants[method] = []
            for variant, names in variants.items():
                y_pred = fit_and_predict(X, trial.y_true, labeled_indices, names)[unlabeled_indices]
                yield trial.score_labels(variant, n_labels, y_pred, unlabeled_indices)
        train_indices, holdout_indices = trial.split_holdout()
        labeled_indices = train_indices[:LARGE_LABEL_COUNT]
        y_pred = fit_and_predict(X, trial.y_true, labeled_indices, trial.class_names)
        variant = f"{method}, with names, set aside"
        yield trial.score_labels(
            variant, LARGE_LABEL_COUNT, y_pred[holdout_indices], holdout_indices
        )


def _evaluate_active_learning(trial: TextTrial) -> Iterator[dict]:
    """Compare labels that are selected as `label` does with random ones, on the holdout rows."""
    train_indices, holdout_indices = trial.split_holdout()
    queried_indices, n_sampled = np.arange(0), 0
    for sample_count, review_count in PASSES:
        unlabeled_mask = ~np.isin(np.arange(len(train_indices)), queried_indices)
        model = trial.fit_classifier(queried_indices, train_indices) if review_count else None
        queries = select_queries(
            unlabeled_mask,
            pending_mask=np.zeros_like(unlabeled_mask),
            sample_count=sample_count,
            review_count=review_count,
            labeled_count=len(queried_indices),
            evaluation_count=n_sampled,
            query_strategy=model.suggest_review if model else None,
            seed=trial.seed,
        )
        queried_indices = np.concatenate(
            [queried_indices, queries.sample_indices, queries.review_indices]
        )
        n_sampled += len(queries.sample_indices)
    n_labels = len(queried_indices)
    for method, labeled_indices in [("asked", queried_indices), ("random", np.arange(n_labels))]:
        model = trial.fit_classifier(labeled_indices, train_indices)
        y_pred = model.predict(trial.frame.iloc[holdout_indices])
        yield trial.score_labels(f"{method}, set aside", n_labels, y_pred, holdout_indices)


_EVALUATIONS = (
    _evaluate_default_ranker,
    _evaluate_ranker_ablations,
    _evaluate_baselines,
    _evaluate_active_learning,
)


def _evaluate_table(dataset: Dataset, context: ExperimentContext) -> ResultRecords:
    """Return the records of all seeds. Each finished seed is cached in the work directory."""
    frame, labels = context.source(dataset)
    frame, y_true, records = frame[labels.notna()], labels.dropna().to_numpy(object), []
    for seed in range(1 if context.quick else context.n_seeds or N_SEEDS):
        path = context.work_directory / "stages" / "text" / f"{dataset.name}-{seed}.json"
        if not path.exists():
            trial = TextTrial(dataset, context, frame, y_true, seed)
            trial_records = [*evaluate(trial) for evaluate in _EVALUATIONS]
            path.parent.mkdir(parents=True, exist_ok=True)
            write_file(path, json.dumps(trial_records).encode())
        keys = {"n_classes": len(set(y_true)), "seed": seed}
        records += [keys | record for record in json.loads(path.read_text())]
    return records


def measure_accuracy(context: ExperimentContext) -> None:
    """Run the stage that measures all accuracies on the text tables."""
    run_on_tables(context, "text", _evaluate_table)
