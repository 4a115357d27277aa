"""Collect training data for rankers: co-train on datasets, and record each candidate's gain."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd

from comet_torch.cotraining.loop import CoTrainingRound, Proposal
from comet_torch.cotraining.metafeatures.container import FAMILIES, MetaFeatureNames
from comet_torch.cotraining.metafeatures.custom import hash_meta_features
from comet_torch.cotraining.presets import get_preset
from comet_torch.cotraining.rankers.base import TrainedRanker
from comet_torch.cotraining.strategies import resolve_ranker, strategy_for
from comet_torch.evaluation.splits import TEST_FRACTION, Split, make_split
from comet_torch.evaluation.trials import Trial
from comet_torch.learners.candidates import MIN_POOL
from comet_torch.training import datasets as sources
from comet_torch.training import shards
from comet_torch.training.config import CollectConfig
from comet_torch.utils.messages import create_progress_bar
from comet_torch.utils.parallel import run_jobs
from comet_torch.utils.user_code import hash_package


class _Run(NamedTuple):
    """The settings that distinguish the shards of one dataset."""

    seed: int
    n_labels: int


@dataclass
class CollectResult:
    """The counts of new and of up-to-date shards, and the error of each dataset that failed."""

    n_written: int = 0
    n_present: int = 0
    failures: dict[str, str] = field(default_factory=dict)


def collect(
    datasets: Sequence[sources.Dataset],
    source: sources.DatasetSource,
    folder: str | os.PathLike,
    config: CollectConfig | None = None,
    n_jobs: int = -1,
    scheduler: str | None = None,
    progress: bool = False,
) -> CollectResult:
    """Write one shard per dataset, seed and label count into the directory `folder`.

    Synthetic tables are unlimited, so each gets one run, and the seeds and label counts rotate.
    Intact shards of the same table and code are kept, so a second call resumes. A dataset that
    fails is reported in the result and does not stop the others.

    Parameters
    ----------
    datasets, source : the tables to use, such as ``tables.datasets(), tables`` for a `Folder`
    config : the preset, the ranker to follow, and the runs
    n_jobs, scheduler : the number of local processes, or the address of a Dask scheduler
    progress : whether to show a progress bar
    """
    config = config or CollectConfig()
    ranker = resolve_ranker(config.ranker, config.preset, config.meta_features)
    code_versions = hash_meta_features(config.meta_features)
    ranker_id, ranker_families, ranker_tables = config.ranker, list[str](), list[str]()
    if isinstance(ranker, TrainedRanker):
        ranker_id, provenance = ranker.compute_fingerprint(), ranker.provenance
        ranker_families, ranker_tables = provenance.families, provenance.table_hashes
    settings: dict[str, Any] = {"preset": config.preset, "ranker": ranker_id}
    settings |= {"rounds": config.n_rounds, "kept": config.n_kept}
    settings |= {"without": config.without} if config.without else {}
    suffix = hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:8] + shards.SHARD_SUFFIX
    settings |= {"steering_families": ranker_families, "own": code_versions}
    all_runs = [_Run(*pair) for pair in product(config.seeds, config.label_counts)]
    dataset_runs = [
        [all_runs[index % len(all_runs)]] if dataset.suite == sources.SYNTHETIC else all_runs
        for index, dataset in enumerate(datasets)
    ]
    result = CollectResult()
    bar = create_progress_bar("collecting", sum(map(len, dataset_runs)), "run", progress)

    def prepare_jobs(dataset: sources.Dataset, runs: list[_Run]) -> list[tuple]:
        """Return the arguments of `_try_record_run` for each run whose shard is not up to date."""
        paths = {r: Path(folder, f"{dataset.name}-s{r.seed}-n{r.n_labels}-{suffix}") for r in runs}
        # This package's code determines a synthetic table, which is slow to sample.
        is_synthetic = dataset.suite == sources.SYNTHETIC
        table = None if is_synthetic else sources.load_dataset(source, dataset)
        table_hash = table and sources.hash_table(*table)
        content_hash = joblib.hash([hash_package(), code_versions, dataset.family, table_hash])
        pending = [run for run in paths if not shards.is_shard_up_to_date(paths[run], content_hash)]
        result.n_present += len(runs) - len(pending)
        if not pending:
            return []
        frame, y = table or sources.load_dataset(source, dataset)
        splits = _make_splits(frame, y, pending, may_be_empty=len(pending) < len(runs))
        table_hashes = [] if is_synthetic else [sources.hash_unordered_cells(frame)]
        metadata = settings | {"dataset": dataset.name, "family": dataset.family}
        metadata |= {"tables": table_hashes + ranker_tables, "content_hash": content_hash}
        for run in pending:  # If the run is skipped or fails, `train` must not find a stale shard.
            paths[run].unlink(missing_ok=True)
        return [
            (paths[r], metadata | {"seed": r.seed, "n_labels": r.n_labels}, split, ranker, config)
            for r, split in splits.items()
        ]

    def iter_jobs() -> Iterator[tuple]:
        for dataset, runs in zip(datasets, dataset_runs, strict=True):
            try:
                jobs = prepare_jobs(dataset, runs)
            except sources.SourceUnreachableError:
                raise
            except Exception as error:  # Whatever one dataset raises, the others continue.
                result.failures[dataset.name], jobs = _format_error(error), []
            bar.update(len(runs) - len(jobs))
            yield from jobs

    with bar:
        for path, metadata, outcome in run_jobs(_try_record_run, iter_jobs(), n_jobs, scheduler):
            if isinstance(outcome, shards.RecordedRounds):
                shards.write_shard(path, metadata, outcome)
                result.n_written += 1
            else:
                result.failures[metadata["dataset"]] = outcome
            bar.update()
    return result


def _make_splits(
    frame: pd.DataFrame, y: np.ndarray, runs: list[_Run], may_be_empty: bool
) -> dict[_Run, Split]:
    """Return a split for each run that leaves a pool. Every run gets different rows and views."""
    max_labels = (1 - TEST_FRACTION) * len(y) - 2 * MIN_POOL
    runs = [run for run in runs if run.n_labels <= max_labels]
    if np.bincount(y).min() < 4 or not (may_be_empty or runs):
        raise ValueError(f"Too few rows: its classes have {np.bincount(y).tolist()}.")
    return {r: make_split(frame, y, r.seed * 100_000 + r.n_labels, r.n_labels) for r in runs}


def _format_error(error: Exception) -> str:
    """Return the type and message of `error` on one line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


def _try_record_run(
    path: Path, metadata: dict[str, Any], split: Split, ranker: Any, config: CollectConfig
) -> tuple[Path, dict[str, Any], shards.RecordedRounds | str]:
    """Return `path`, the completed `metadata`, and the recorded rounds or an error message."""
    try:
        rounds, names = record_run(split, ranker, config)
    except Exception as error:
        return path, metadata, _format_error(error)
    return path, metadata | {"names": names}, rounds


def record_run(
    split: Split, ranker: Any, config: CollectConfig
) -> tuple[shards.RecordedRounds, MetaFeatureNames]:
    """Co-train with `ranker`, and return the recorded rounds and their meta-feature names.

    Hidden labels are used to compute the gains, and never to compute a meta-feature.
    """
    trial = Trial(split, get_preset(config.preset))
    strategy, rng = strategy_for(ranker, config.preset), np.random.default_rng(split.seed)
    recorded, names, families = [], [], set(FAMILIES) - set(config.without)

    def record_round(target_index: int, finished: CoTrainingRound) -> None:
        proposal, state, scores = finished.proposal, finished.proposal.state, finished.scores
        if strategy.proposer:  # It had one candidate: record those that a ranker would have had.
            logits, proposer = state.logits[:, state.pool], trial.setup.view_config.preset.proposer
            candidates = proposer(state.pool, logits, state.problem.prior, rng)
            proposal, scores = Proposal(state, candidates), np.zeros(len(candidates))
        kept_indices, random_mask = _sample_candidates(proposal, scores, config.n_kept)
        gains = trial.test_oracle.compute_gains(proposal, kept_indices)
        features = proposal.extract_features(families, config.meta_features).take(kept_indices)
        features = replace(features, reference_mask=random_mask)
        recorded.append(shards.RecordedRounds.from_round(features, gains))
        names.append(features.names)

    trial.setup.run(strategy, config.n_rounds, record_round)
    return shards.RecordedRounds.concatenate(recorded), names[0]


def _sample_candidates(
    proposal: Proposal, scores: np.ndarray, n_kept: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the candidates to store, and a mask of the randomly sampled ones.

    After the empty candidate, random candidates alternate with those that `scores` ranks highest.
    A choice among 1296 candidates is decided at the top, which a random sample would hardly reach.
    """
    adds_mask = proposal.candidates.adds_mask
    nonempty = np.flatnonzero(adds_mask)  # They are in random order.
    sampled, others = np.split(nonempty, [min(n_kept, len(nonempty) + 1) // 2])
    top_ranked = others[(-scores[others]).argsort(kind="stable")]
    sort_keys = np.concatenate([np.arange(len(sampled)), np.arange(len(top_ranked)) + 0.5])
    interleaved = np.append(sampled, top_ranked)[sort_keys.argsort()]
    kept_indices = np.append(np.flatnonzero(~adds_mask), interleaved)[:n_kept]
    return kept_indices, np.isin(kept_indices, sampled)
