"""Fixtures that run a test in a temporary directory, with or without a fake model."""

import pytest

from comet_torch.labeling.session import LabelingSession


@pytest.fixture
def working_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def fake_model(working_directory, fake_fitter, monkeypatch):
    """Fit only fake models. A session refits only in `run_refit`, and never waits for a fit."""
    monkeypatch.setattr(LabelingSession, "wait_for_model", lambda *_: None)
