"""The `evaluate` command: hide some labels of a user's table, and compare CoMet with baselines."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import effective_n_jobs

from comet_torch.cotraining.metafeatures.custom import MetaFeature
from comet_torch.cotraining.presets import PRESETS
from comet_torch.cotraining.rankers.loading import find_text_ranker, get_trained_preset
from comet_torch.cotraining.strategies import Strategy, strategy_for
from comet_torch.estimator import text_columns
from comet_torch.evaluation import trials
from comet_torch.evaluation.splits import MAX_SPLIT_ROWS, TEST_FRACTION, Split, make_split
from comet_torch.metrics.intervals import CONFIDENCE_LEVEL
from comet_torch.metrics.paired_tests import PairedDifference, compute_paired_difference
from comet_torch.models.embeddings.embedder import Embedder
from comet_torch.models.provenance import TEXT_PRESET
from comet_torch.models.tabular.model import MAX_TEACHER_CLASSES
from comet_torch.preprocessing.codebook import Codebook, CodebookEntry
from comet_torch.preprocessing.column_rules import ColumnRules
from comet_torch.preprocessing.type_inference import UNUSED_KINDS, build_typed_table
from comet_torch.utils.embedding_names import AUTO_EMBEDDINGS, NO_EMBEDDINGS
from comet_torch.utils.messages import create_progress_bar
from comet_torch.utils.parallel import limit_threads, run_jobs

_DEFAULT_LABELS, _MIN_LABELS = 100, 20
# The names of methods in the output.
_DEFAULT, _NO_ROUNDS = "CoMet, default preset", "model with no rounds"
_FOREST, _ENSEMBLE = "random forest", "committee alone"


@dataclass(frozen=True, kw_only=True)
class EvaluationResult:
    """The sizes of the splits, each method's metrics, and one sentence for each baseline.

    Attributes
    ----------
    methods : by method, its "accuracy", "auc" and "auc_over_forest" as means with intervals
    """

    n_splits: int
    n_labeled: int
    n_pool: int
    n_test: int
    methods: dict[str, dict[str, PairedDifference]]
    verdicts: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Return the result under the keys of ``evaluate --json``."""
        sizes = {"n_given": self.n_labeled, "n_pool": self.n_pool, "n_test": self.n_test}
        methods = {
            method: {key: {"mean": e.mean, "margin": e.margin} for key, e in estimates.items()}
            for method, estimates in self.methods.items()
        }
        return {"n_splits": self.n_splits, **sizes, "methods": methods, "verdicts": self.verdicts}


def evaluate_table(
    frame: pd.DataFrame,
    class_indices: np.ndarray,
    queried_mask: np.ndarray,
    rules: ColumnRules,
    n_labels: int | None = None,
    n_splits: int = 10,
    seed: int = 0,
    verbose: bool = False,
    ranker: str | None = None,
    classes: Sequence[CodebookEntry] | None = None,
    embeddings: str = AUTO_EMBEDDINGS,
    meta_features: Sequence[MetaFeature] = (),
    n_jobs: int = -1,
    has_codebook: bool = False,
) -> EvaluationResult:
    """Compare CoMet with baselines on repeated splits of the labeled rows of `frame`.

    Parameters
    ----------
    class_indices : (n_rows,) labels. Rows with -1 are unlabeled, and join the pool.
    queried_mask : (n_rows,) the labeled rows that a model helped to select. They are never test
        rows, and are used for training only if the other rows give fewer than `n_labels` labels.
    ranker : a name or path, to compare with the shipped network in each preset that it supports
    classes : one entry per class index. The text model reads their names.
    """
    testable_mask = (class_indices >= 0) & ~queried_mask
    tested_classes = np.unique(class_indices[testable_mask])  # Only these classes are learned.
    y = pd.Index(tested_classes).get_indexer(class_indices)
    queried_indices, y_testable = np.flatnonzero(queried_mask & (y >= 0)), y[testable_mask]
    test_counts = np.round(TEST_FRACTION * np.bincount(y_testable))
    if len(y_testable) < _MIN_LABELS or (test_counts > 0).sum() < 2 or n_splits < 2:
        raise ValueError(
            f"Evaluating needs {_MIN_LABELS} labelled rows that no model picked, two classes with "
            f"several each, and two splits; got {len(y_testable)} rows and n_splits={n_splits}."
        )
    n_train = len(y_testable) - int(test_counts.sum())
    n_labels = n_labels or min(_DEFAULT_LABELS, n_train + len(queried_indices))
    n_queried = int(np.clip(n_labels - n_train, 0, len(queried_indices)))

    # Column kinds are inferred once, on the whole table: an id is not recognized in a sample of it.
    table = build_typed_table(frame, y, rules)
    entries = [classes[i] if classes else CodebookEntry(i) for i in tested_classes.tolist()]
    if has_codebook:  # Decide as a fit on `n_labels` random labels would.
        sample = np.random.default_rng(seed).permutation(np.flatnonzero(y >= 0))[:n_labels]
        y_sample = np.where(np.isin(np.arange(len(y)), sample), y, -1)
        descriptions = text_columns.build_class_descriptions(entries)
        table = text_columns.promote_repeated_text(table, y_sample, descriptions, embeddings)
    schema, frame = table.schema, table.parsed_frame
    kinds = ["id" if kind in UNUSED_KINDS else kind for kind in schema.kinds]
    rules = replace(rules, kinds=dict(zip(frame.columns, kinds, strict=True)))

    has_text = bool(schema.text_indices)
    embedder, notes = text_columns.select_table_embedder(frame, schema, embeddings, verbose)
    text_methods = _list_text_methods(entries, embedder, ranker, n_jobs) if has_text else {}
    is_text_only = has_text and get_trained_preset(ranker) == TEXT_PRESET
    strategies = _list_strategies(None if is_text_only else ranker, meta_features)
    if has_text and len(entries) > MAX_TEACHER_CLASSES:  # The paper's loop runs once per class.
        strategies = {"default": {}}

    def build_split(split_seed: int) -> Split:
        split = make_split(frame[testable_mask], y_testable, split_seed, n_labels - n_queried)
        split = _add_training_rows(split, frame, y, queried_indices, n_queried)
        return replace(split, rules=rules, class_names=tuple(entry.name for entry in entries))

    # Text stays in this process, which embeds each cell once and runs a fit on several threads.
    n_processes = 1 if has_text else min(effective_n_jobs(n_jobs), n_splits)
    arguments = strategies, text_methods, embedder, n_jobs if has_text else 1
    jobs = ((build_split(seed + index), *arguments) for index in range(n_splits))
    runs = {}
    with create_progress_bar("evaluating", n_splits, "split", verbose) as bar:
        for split_seed, run in run_jobs(_evaluate_methods, jobs, n_processes):
            runs[split_seed] = run
            bar.update()
    sorted_runs = [run for _, run in sorted(runs.items())]
    return _summarize_runs(sorted_runs, build_split(seed), len(y_testable), notes)


def _list_text_methods(
    entries: list[CodebookEntry], embedder: Embedder | None, ranker: str | None, n_jobs: int
) -> dict[str, dict[str, Any]]:
    """Return the estimator's parameters for each variant of the text model, by method name."""
    embeddings = embedder.name if embedder else NO_EMBEDDINGS
    default = {"codebook": Codebook(tuple(entries)), "embeddings": embeddings, "n_jobs": n_jobs}
    methods = {_DEFAULT: default, _NO_ROUNDS: default | {"n_rounds": 0}}
    if ranker and find_text_ranker(ranker):
        methods[f"model with {Path(ranker).name}"] = default | {"ranker": ranker}
    return methods


def _list_strategies(
    ranker: str | None, meta_features: Sequence[MetaFeature]
) -> dict[str, dict[str, Strategy]]:
    """Return the co-training strategies to evaluate, by preset and then by method name."""
    load = partial(strategy_for, meta_features=meta_features)
    strategies = {"default": {}, "paper": {"CoMet, paper preset": load("neural", "paper")}}
    strategies["paper"]["standard co-training"] = load("confidence", "paper")
    if ranker:
        trained_preset = get_trained_preset(ranker)
        for preset in [trained_preset] if trained_preset in PRESETS else PRESETS:
            for name in ["neural", ranker] if preset == "default" else [ranker]:
                strategies[preset][f"{preset} learners, {Path(name).name}"] = load(name, preset)
    return strategies


def _add_training_rows(
    split: Split, frame: pd.DataFrame, y: np.ndarray, queried_indices: np.ndarray, n_queried: int
) -> Split:
    """Return `split` with `n_queried` queried rows as labels, and unlabeled rows in its pool."""
    rng = np.random.default_rng(split.seed)
    queried = rng.permutation(queried_indices)[:n_queried]
    unlabeled = rng.permutation(np.flatnonzero(y < 0))[: MAX_SPLIT_ROWS - split.n_pool]
    added = np.append(queried, unlabeled)
    X_train = pd.concat([split.X_train, frame.iloc[added]], ignore_index=True)
    y_train, y_true = np.append(split.y_train, y[added]), np.append(split.y_train_true, y[added])
    return replace(split, X_train=X_train, y_train=y_train, y_train_true=y_true)


def _evaluate_methods(
    split: Split,
    strategies: dict[str, dict[str, Strategy]],
    text_methods: dict[str, dict[str, Any]],
    embedder: Embedder | None,
    n_threads: int,
) -> tuple[int, dict[str, trials.Metrics]]:
    """Return the seed of `split`, and the test metrics of every method on it."""
    embed = embedder.embed_texts if embedder else None
    with limit_threads(n_threads):
        results = {name: trials.evaluate_classifier(split, **p) for name, p in text_methods.items()}
        baselines = trials.evaluate_supervised_baselines(split, embed)
        for preset, preset_strategies in strategies.items():
            trial = trials.Trial(split, PRESETS[preset])
            if PRESETS[preset].uses_ensemble:
                results[_DEFAULT] = results.get(_DEFAULT) or trial.evaluate_model(trial.setup.model)
                baselines[_ENSEMBLE] = trial.evaluate_model(trial.setup.model.fit_ensemble())
            for name, strategy in preset_strategies.items():
                results[name] = trial.evaluate_strategy(strategy)[1]
    return split.seed, results | baselines


def _summarize_runs(
    runs: list[dict[str, trials.Metrics]], split: Split, n_testable: int, notes: list[str]
) -> EvaluationResult:
    """Return the means and intervals over `runs`, whose splits all have the sizes of `split`."""
    accuracy = pd.DataFrame([{name: run[name]["accuracy"] for name in run} for run in runs])
    auc = pd.DataFrame([{name: run[name]["auc"] for name in run} for run in runs])
    n_test = len(split.y_test)
    ratio = n_test / (n_testable - n_test)
    compare = partial(compute_paired_difference, test_train_ratio=ratio, level=CONFIDENCE_LEVEL)
    methods: dict[str, dict[str, PairedDifference]] = {}
    for name in auc:
        means = {"accuracy": compare(accuracy[name], 0), "auc": compare(auc[name], 0)}
        methods[name] = means | {"auc_over_forest": compare(auc[name], auc[_FOREST])}
    verdicts = []
    for baseline in (_FOREST, "logistic regression", _ENSEMBLE, _NO_ROUNDS):
        if baseline in auc:
            gain = compare(auc[_DEFAULT], auc[baseline])
            amount = f"AUC {gain.mean:+.3f} ± {gain.margin:.3f}"
            verdicts.append(f"The default preset {gain.format_verdict(baseline)} ({amount}).")
    return EvaluationResult(
        n_splits=len(runs),
        n_labeled=split.n_labeled,
        n_pool=split.n_pool,
        n_test=n_test,
        methods=methods,
        verdicts=verdicts + notes,
    )
