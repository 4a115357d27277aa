"""Assembly of the families into one round's meta-features."""

from collections.abc import Collection, Mapping

import numpy as np

from comet_torch.cotraining.metafeatures import auxiliary_features, learner_features, round_features
from comet_torch.cotraining.metafeatures.container import MetaFeatureNames, MetaFeatures
from comet_torch.cotraining.metafeatures.score_change import ScoreChange

_MAX_MAGNITUDE = 100.0  # Degenerate scores, such as a constant view's, must not give huge ratios.


def extract_meta_features(change: ScoreChange, families: Collection[str]) -> MetaFeatures:
    """Compute the requested `families`. The committee family needs a preset with an ensemble."""
    state, candidates, problem = change.state, change.candidates, change.state.problem
    levels: list[dict[str, Mapping]] = [{}, {}, {}]
    per_round, per_row, per_candidate = levels
    if "dataset" in families:
        per_round["dataset"] = round_features.compute_dataset_features(problem)
    if "distribution" in families:
        per_round["distribution"] = round_features.compute_distribution_features(state)
    if "instance" in families or "batch" in families:
        per_row["instance"] = instance = learner_features.compute_instance_features(change)
    if "batch" in families:
        per_candidate["batch"] = learner_features.compute_batch_features(change, instance)
    if "lookahead" in families:
        per_candidate["lookahead"] = learner_features.compute_lookahead_features(change)
    if "committee" in families and problem.ensemble:
        values = auxiliary_features.compute_ensemble_features(problem.ensemble(), change)
        per_round["committee"], per_row["committee"], per_candidate["committee"] = values
    if "teacher" in families:
        values = auxiliary_features.compute_teacher_features(problem.teacher(), change)
        per_round["teacher"], per_row["teacher"], per_candidate["teacher"] = values

    shapes = (), (len(candidates.rows),), (len(candidates),)
    names, arrays = zip(*map(_stack_families, levels, shapes, strict=True), strict=True)
    return MetaFeatures(
        names=MetaFeatureNames(*names),
        round=arrays[0],
        rows=arrays[1],
        candidates=arrays[2],
        members=candidates.members,
        adds_mask=candidates.adds_mask,
        reference_mask=candidates.adds_mask,
    )


def _stack_families(families: Mapping[str, Mapping], shape: tuple) -> tuple[tuple, np.ndarray]:
    """Return the qualified names of one level's meta-features, and a (*shape, n_names) array."""
    names = tuple(f"{family}.{name}" for family, columns in families.items() for name in columns)
    values = [value for columns in families.values() for value in columns.values()]
    stacked = np.array(values, dtype=np.float32).reshape(len(names), *shape)
    return names, stacked.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE).T
