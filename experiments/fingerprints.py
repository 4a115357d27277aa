"""Regression fingerprints, which show whether published results still describe the code.

A fingerprint summarizes what the package computes on small, fixed tables. Each stage's results are
stored with the fingerprint of the code that made them. A change that moves no number keeps them.
"""

import json
import tempfile
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from comet_torch import CoMetClassifier, load_ranker
from comet_torch.cotraining.loop import Proposal
from comet_torch.cotraining.presets import PRESETS
from comet_torch.cotraining.rankers.loading import SHIPPED_RANKER_NAMES
from comet_torch.evaluation.splits import make_split
from comet_torch.evaluation.trials import Trial
from comet_torch.learners.state import State
from comet_torch.utils.atomic_files import write_file
from comet_torch.utils.embedding_names import PINNED_REVISIONS
from experiments.tiny_encoder import write_tiny_encoder

#: By name, an array's root mean square and its projections on fixed random vectors.
type Fingerprint = dict[str, list[float]]

_FILENAME = "fingerprints.json"
_N_PROJECTIONS = 2  # A reordering of the values can leave one projection unchanged by chance.
# Processors round differently, which must not count as a change. The first is a fraction of the
# array's root mean square.
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 0.02, 1e-4
_N_LABELS, _N_TEXT_LABELS, _MIN_ACCURACY = 100, 20, 0.5


def summarize_arrays(arrays: Mapping[str, Any]) -> Fingerprint:
    """Return a fingerprint that depends on the scale, the signs and the order of the values."""
    fingerprint = {}
    for name, array in arrays.items():
        values = np.ravel(array).astype(float)
        directions = np.random.default_rng(0).choice([-1, 1], (_N_PROJECTIONS, len(values)))
        summary = np.append(np.linalg.norm(values), directions @ values) / np.sqrt(len(values))
        fingerprint[name] = [float(f"{value:.4g}") for value in summary]
    return fingerprint


def _make_table() -> tuple[pd.DataFrame, np.ndarray]:
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(500, 6))).add_prefix("x")
    y_true = (X["x0"] + X["x1"] * X["x2"] + rng.normal(size=len(X)) > 0.4).to_numpy(int)
    return X.assign(kind=rng.choice(list("abc"), len(X))), y_true


@cache
def compute_tabular_fingerprint() -> Fingerprint:
    """Summarize the default model, a first round's meta-features and the rankers' scores."""
    split = make_split(*_make_table(), seed=0)
    arrays: dict[str, np.ndarray] = {}
    for preset_name, preset in PRESETS.items():
        trial = Trial(split, preset)
        state = State.from_problem(problem := trial.setup.make_problem(0))
        logits, rng = state.logits[:, state.pool], np.random.default_rng(0)
        features = Proposal(state, preset.proposer(state.pool, logits, problem.prior, rng)).features
        levels = features.round[None], features.rows, features.candidates
        for names, values in zip(features.names, levels, strict=True):
            for name, column in zip(names, values.T, strict=True):
                arrays[f"{preset_name} {name}"] = column
        for name in SHIPPED_RANKER_NAMES:
            arrays[f"{preset_name} {name}"] = load_ranker(name, preset_name).score(features)
    pool = trial.setup.model.pool_predictions
    return summarize_arrays(
        arrays | {"teacher": pool.predict_teacher() - 0.5, "blend": pool.predict_blend() - 0.5}
    )


@cache
def compute_text_fingerprint() -> Fingerprint:
    """Summarize the text model on the demo's tickets, with TF-IDF alone and with a tiny encoder.

    The default encoders are not downloaded, so only their names and revisions are included.
    """
    X = pd.read_csv(str(files("comet_torch.cli.demos") / "tickets.csv"))
    y_true = X.pop("topic")
    arrays: dict[str, Any] = {f"{name}@{rev}": 1 for name, rev in PINNED_REVISIONS.items()}
    with tempfile.TemporaryDirectory() as directory:
        write_tiny_encoder(Path(directory))
        variants = {name: {"ranker": name, "embeddings": None} for name in SHIPPED_RANKER_NAMES}
        for name, parameters in (variants | {"encoder": {"embeddings": directory}}).items():
            model = CoMetClassifier(codebook=y_true.unique(), **parameters)
            model.fit(X, y_true.where(y_true.index < _N_TEXT_LABELS))
            arrays[f"text {name}"] = model.label_distributions_
    return summarize_arrays(arrays)


@cache
def compute_assessment_fingerprint() -> Fingerprint:
    """Summarize `assess` for a declared sample, for unbiased labels and for biased labels."""
    X, y_true = _make_table()
    first_indices, sorted_indices = np.arange(_N_LABELS), X["x0"].argsort()[-_N_LABELS:]
    arrays: dict[str, Any] = {}
    for name, labeled_indices, sampled_indices in [
        ("sample", first_indices, first_indices),
        ("unbiased", first_indices, None),
        ("biased", sorted_indices, None),
    ]:
        y = pd.Series(y_true).where(X.index.isin(labeled_indices))
        model = CoMetClassifier().fit(X, y, sampled=sampled_indices)
        assessment = model.assess()
        arrays[f"{name} proba"] = model.label_distributions_ - 0.5
        arrays[f"{name} is biased"] = assessment.bias is not None
        intervals = {"accuracy": assessment.accuracy}
        for label, metrics in assessment.per_class.items():
            for metric in ("precision", "recall", "share"):
                intervals[f"{metric} of {label}"] = getattr(metrics, metric)
        for metric, interval in intervals.items():
            if interval:
                arrays[f"{name} {metric}"] = [interval.low, interval.high]
        arrays[f"{name} threshold"] = min(
            assessment.evidence.promise(_MIN_ACCURACY).min_confidence, 1
        )
    return summarize_arrays(arrays)


def read_fingerprints(directory: Path) -> dict[str, Fingerprint]:
    """Return the fingerprint that is stored with each stage's results in `directory`."""
    path = directory / _FILENAME
    return json.loads(path.read_text()) if path.exists() else {}


def save_fingerprint(directory: Path, stage: str, fingerprint: Fingerprint) -> None:
    """Store the `fingerprint` of `stage`, on a line of its own so that diffs stay readable."""
    entries = sorted((read_fingerprints(directory) | {stage: fingerprint}).items())
    body = ",\n".join(f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries)
    write_file(directory / _FILENAME, f"{{\n{body}\n}}\n".encode())


def find_changes(stored: Fingerprint, current: Fingerprint) -> list[str]:
    """Return the names of the arrays that were added, removed or changed."""

    def is_unchanged(name: str) -> bool:
        tolerance = _ABSOLUTE_TOLERANCE + _RELATIVE_TOLERANCE * stored[name][0]
        return np.allclose(stored[name], current[name], rtol=0, atol=tolerance)

    common_names = stored.keys() & current.keys()
    return [name for name in stored | current if not (name in common_names and is_unchanged(name))]
