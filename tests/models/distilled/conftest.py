"""A fitted model and its saved file, distilled with a small budget."""

import json
from dataclasses import replace

import pytest

from comet_torch import CoMetClassifier
from comet_torch.cli.main import main
from comet_torch.estimator import export
from tests.sample_files import make_customers, read_error_line


@pytest.fixture(scope="package", autouse=True)
def small_export_budget():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(export, "_N_SYNTHETIC_ROWS", 800)
        patch.setattr(export, "EXPORT_BUDGET", replace(export.EXPORT_BUDGET, n_mlp_steps=400))
        yield


@pytest.fixture(scope="package")
def fitted(small_export_budget):
    frame = make_customers(300, 80)[0]
    frame.loc[200, "city"] = "Onlyville"
    return CoMetClassifier().fit(frame.drop(columns="churn"), frame["churn"])


@pytest.fixture(scope="package")
def model_path(fitted, tmp_path_factory):
    fitted.save(path := tmp_path_factory.mktemp("saved") / "churn.comet")
    return path


@pytest.fixture
def run_predict(model_path, capsys, monkeypatch):
    """A function that runs `predict` in chunks of about 300 rows, and returns its JSON or error."""
    monkeypatch.setattr("comet_torch.models.distilled.model.CHUNK_CELLS", 5000)

    def run_predict(path, *options, model=model_path):
        status = main(["predict", str(model), str(path), "--json", *options])
        return read_error_line(capsys) if status else json.loads(capsys.readouterr().out)

    return run_predict
