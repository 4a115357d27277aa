"""The competitors of a comparison: name and load each ranker, and evaluate it on one split."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from comet_torch.cotraining.loop import N_ROUNDS, CoTrainingRound
from comet_torch.cotraining.metafeatures.custom import MetaFeature, hash_meta_features
from comet_torch.cotraining.presets import PRESETS
from comet_torch.cotraining.rankers import loading
from comet_torch.cotraining.rankers.base import TrainedRanker
from comet_torch.cotraining.strategies import Strategy, resolve_ranker, strategy_for
from comet_torch.evaluation.splits import Split
from comet_torch.evaluation.trials import Metrics, Trial, evaluate_classifier
from comet_torch.learners.state import State
from comet_torch.metrics.classification import compute_auc
from comet_torch.models.provenance import TEXT_PRESET, RankerProvenance
from comet_torch.models.text.rounds import FIXED_WEIGHTS, NO_ROUNDS
from comet_torch.training.comparison.runner import ResultRecords
from comet_torch.utils.serialization import compute_checksum
from comet_torch.utils.user_code import hash_user_code, import_object

ROUND_0, RANDOM, RULE, ORACLE = "round 0", "random", "rule", "oracle"
CURVE_ROUNDS = (2, 5, 10, 15)  # The rounds after which the learners' test AUC is also recorded.
_IMPORT_PATH_PATTERN = re.compile(r"(?!rule:)[\w.]+:[\w.]+")


@dataclass(frozen=True)
class Competitor:
    """A named ranker in a comparison.

    Attributes
    ----------
    ranker : the loaded ranker, or `ROUND_0` or `ORACLE`
    version : its cache key. Competitors with equal versions give equal results.
    provenance : its training data, if it is a trained ranker
    """

    name: str
    ranker: Any
    version: str
    provenance: RankerProvenance | None = field(default=None, repr=False)

    def has_seen(self, family: str, table_hash: str) -> bool:
        """Return whether it was trained on this family, or on a table with these cells."""
        seen = self.provenance
        return seen is not None and (family in seen.families or table_hash in seen.table_hashes)


def name_rankers(rankers: Iterable[Any] | Mapping[str, Any]) -> dict[str, Any]:
    """Return `rankers` by display name: a file's stem, a string itself, or an object's class."""
    if isinstance(rankers, Mapping):
        return dict(rankers)
    named: dict[str, Any] = {}
    for ranker in [rankers] if isinstance(rankers, str | os.PathLike) else rankers:
        name = type(ranker).__name__
        if isinstance(ranker, str | os.PathLike):
            path, taken_names = Path(ranker), (*named, *loading.TEXT_RANKER_NAMES, RANDOM, ORACLE)
            name = path.stem if path.is_file() and path.stem not in taken_names else str(ranker)
        if name in named:
            raise ValueError(f"Two rankers are called {name}. In Python, name them in a dict.")
        named[name] = ranker
    return named


def resolve_competitors(
    rankers: Mapping[str, Any], preset: str, meta_features: Sequence[MetaFeature] = ()
) -> list[Competitor]:
    """Load `rankers`, and append the baseline rankers of `preset`."""
    if preset not in (*PRESETS, TEXT_PRESET):
        raise ValueError(f"preset must be 'default', 'paper' or 'text', got {preset!r}.")
    # On text a ranker's scores are the prediction, so random scores would be no useful baseline.
    baseline_names = [ROUND_0, RULE] if preset == TEXT_PRESET else [ROUND_0, RANDOM, RULE]
    if conflicts := [name for name in baseline_names if rankers.get(name, name) != name]:
        raise ValueError(f"rankers uses {conflicts[0]!r}, but {baseline_names} are reserved names.")
    all_rankers = dict(rankers) | {name: name for name in baseline_names}
    if preset != TEXT_PRESET:
        return [_load_competitor(*item, preset, meta_features) for item in all_rankers.items()]
    # A network's checkpoint includes two baseline networks that were trained on the same tasks.
    checkpoints = [*filter(loading.get_trained_preset, rankers.values()), "neural"]
    first = next(r for r in map(loading.find_text_ranker, checkpoints) if r and r.has_baselines)
    all_rankers |= {ROUND_0: first.with_network(NO_ROUNDS), RULE: first.with_network(FIXED_WEIGHTS)}
    return [_load_text_competitor(*item) for item in all_rankers.items()]


def _load_competitor(
    name: str, ranker: Any, preset: str, meta_features: Sequence[MetaFeature]
) -> Competitor:
    """Return the competitor for a name, path, ``"module:object"``, class or ranker object."""
    if ranker in (ROUND_0, ORACLE):
        return Competitor(name, ranker, joblib.hash([preset, ranker]))
    is_import_path = isinstance(ranker, str) and _IMPORT_PATH_PATTERN.fullmatch(ranker)
    if is_import_path and not Path(ranker).is_file():
        ranker = import_object(ranker)
    ranker = resolve_ranker(ranker() if isinstance(ranker, type) else ranker, preset, meta_features)
    context = preset, hash_meta_features(getattr(ranker, "meta_features", ()))
    if not isinstance(ranker, TrainedRanker):
        return Competitor(name, ranker, joblib.hash([context, hash_user_code(ranker)]))
    if ranker.provenance.preset != preset:
        raise ValueError(f"{name} is for the {ranker.provenance.preset} preset, not {preset}.")
    version = joblib.hash([context, hash_user_code(type(ranker)), ranker.compute_fingerprint()])
    return Competitor(name, ranker, version, ranker.provenance)


def _load_text_competitor(name: str, ranker: Any) -> Competitor:
    """Return the competitor for a text ranker, or for its name or path."""
    if not (loaded := loading.find_text_ranker(ranker)):
        raise ValueError(f"{name} is not a ranker for text. Compare it in a separate command.")
    version = joblib.hash([compute_checksum(loaded.config, loaded.arrays), loaded.network_name])
    return Competitor(name, loaded, version, loaded.provenance)


def evaluate_competitors(
    preset: str, split: Split, competitors: Sequence[Competitor]
) -> list[ResultRecords]:
    """Return one record for each competitor, with its version and its test metrics on `split`."""
    trial, records = None if preset == TEXT_PRESET else Trial(split, PRESETS[preset]), []
    for competitor in competitors:
        if trial:
            metrics = evaluate_competitor(trial, competitor)[1]
        else:
            n_rounds = 0 if competitor.name == ROUND_0 else N_ROUNDS
            parameters = {"ranker": competitor.ranker, "codebook": list(split.class_names)}
            metrics = evaluate_classifier(split, n_rounds=n_rounds, n_jobs=1, **parameters)
        records.append([{"version": competitor.version} | metrics])
    return records


def evaluate_competitor(trial: Trial, competitor: Competitor) -> tuple[State, Metrics]:
    """Co-train with `competitor` on two classes, and return the last state and the metrics.

    These are the learners' test metrics, their AUC after each of `CURVE_ROUNDS`, and the counts of
    pseudo-labels that were added and that are correct.
    """
    curve, ranker = {}, competitor.ranker

    def record_auc(target_index: int, finished: CoTrainingRound) -> None:
        if (number := finished.state.round) in CURVE_ROUNDS:
            pairs = zip(trial.test_oracle.views, finished.state.learners, strict=True)
            logits = np.sum([view @ learner.weights for view, learner in pairs], axis=0)
            curve[f"auc_{number}"] = float(compute_auc(trial.split.y_test, logits))

    if ranker in (ORACLE, ROUND_0):
        strategy = Strategy(trial.pool_oracle)
    else:
        strategy = strategy_for(ranker, trial.setup.view_config.preset.name)
    n_rounds = 0 if ranker == ROUND_0 else N_ROUNDS
    [state], metrics = trial.evaluate_strategy(strategy, n_rounds, record_auc)
    correct_mask = (trial.y_true[state.rows] == state.labels)[state.problem.n_labeled :]
    counts = {"n_added": len(correct_mask), "n_right": int(correct_mask.sum())}
    return state, metrics | curve | counts
