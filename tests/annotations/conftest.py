import pytest


@pytest.fixture
def fits(tmp_path, monkeypatch, fake_fitter):
    monkeypatch.chdir(tmp_path)
    return fake_fitter
