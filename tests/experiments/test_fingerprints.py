"""Published results match the code, and the fingerprints change when the code does."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch.nn.functional as F

from experiments import study, trust
from experiments.fingerprints import (
    compute_assessment_fingerprint,
    compute_tabular_fingerprint,
    compute_text_fingerprint,
    find_changes,
    read_fingerprints,
    summarize_arrays,
)
from experiments.harness import RESULTS_DIRECTORY

STORED = read_fingerprints(RESULTS_DIRECTORY)
PROBA = np.random.default_rng(0).dirichlet([1, 1], size=200)


@pytest.mark.parametrize("stage", study.STAGES)
def test_study_fingerprint_matches_current_code(stage):
    changes = find_changes(STORED[stage], study.STAGES[stage].compute_fingerprint())
    assert not changes, f"The results of {stage} are stale. Run make study ARGS=--stale."


@pytest.mark.parametrize("stage", [name for name in trust.STAGES if f"trust-{name}" in STORED])
def test_trust_fingerprint_matches_current_code(stage):
    changes = find_changes(STORED[f"trust-{stage}"], compute_assessment_fingerprint())
    assert not changes, f"The results are stale. Run python -m experiments.trust --only {stage}."


@pytest.mark.parametrize(
    "changed",
    [PROBA[:, ::-1], PROBA[::-1], -PROBA, 1.05 * PROBA],
    ids=["classes", "rows", "sign", "scale"],
)
def test_find_changes_reports_reordered_or_rescaled_array(changed):
    stored = summarize_arrays({"proba": PROBA})
    assert find_changes(stored, summarize_arrays({"proba": changed})) == ["proba"]


def test_find_changes_ignores_rounding_and_reports_new_names():
    current = summarize_arrays({"proba": PROBA.astype(np.float16), "added": 1})
    assert find_changes(summarize_arrays({"proba": PROBA}), current) == ["added"]


def test_tabular_fingerprint_detects_changed_meta_feature(monkeypatch):
    monkeypatch.setattr("comet_torch.cotraining.metafeatures.auxiliary_features._MAX_PROBA", 0.9)
    changes = find_changes(STORED["main"], compute_tabular_fingerprint.__wrapped__())
    assert "paper teacher.greatest_lead" in changes
    assert "blend" not in changes


@pytest.mark.slow
def test_text_fingerprint_detects_changed_encoder(monkeypatch):
    monkeypatch.setattr(
        "comet_torch.models.embeddings.bert.F", SimpleNamespace(**vars(F) | {"gelu": F.tanh})
    )
    assert find_changes(STORED["text"], compute_text_fingerprint.__wrapped__()) == ["text encoder"]


@pytest.mark.slow
def test_assessment_fingerprint_detects_changed_interval(monkeypatch):
    monkeypatch.setattr("comet_torch.metrics.accuracy._DESIGN_EFFECT", 2.0)
    changes = find_changes(STORED["trust-classes"], compute_assessment_fingerprint.__wrapped__())
    assert "sample accuracy" in changes
    assert "sample proba" not in changes
