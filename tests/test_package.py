"""The built wheel, and checkpoints and shards of format 1."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from comet_torch import CoMetClassifier, load_ranker
from comet_torch.cli.main import main
from comet_torch.training.shards import Shard
from tests.samples import hide_labels, make_table

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests" / "stored"


@pytest.mark.slow
def test_wheel_runs_demo_from_another_directory(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    [wheel], site = tmp_path.glob("*.whl"), tmp_path / "site"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    assert wheel.stat().st_size < 15e6
    assert len(list(site.glob("comet_torch/checkpoints/*.md"))) == 8
    script = "import comet_torch.cli.main as m; print(m.__file__); m.main(['demo'])"
    environment = os.environ | {"PYTHONPATH": str(site)}
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True
    )
    assert output.startswith(str(site))
    error_counts = {
        name: int(n) for name, n in re.findall(r"^(.*?) {2,}(\d+)$", output, re.MULTILINE)
    }
    assert len(error_counts) == 10 and "100 labels: expect" in output
    assert (
        error_counts["class names and 30 labels"]
        < error_counts["TF-IDF and logistic regression, 30 labels"]
    )
    assert error_counts["default preset, chosen as above"] < 0.7 * error_counts["random forest"]
    for page in ("labeling/report/templates/report.html", "labeling/web/static/main.js"):
        assert (site / "comet_torch" / page).exists()


STEMS = {"paper": "v1", "default": "v1-default"}


@pytest.mark.parametrize("kind", ["neural", "forest"])
def test_format_1_checkpoint_reproduces_scores_and_drives_fit(preset, kind):
    path, shard = STORED / f"{STEMS[preset]}-{kind}.safetensors", STORED / f"{STEMS[preset]}.shard"
    ranker, (X, y_true) = load_ranker(path), make_table()
    scores = ranker.score(Shard.open(shard).load().get_features(0, ranker.provenance.names))
    assert_allclose(scores, np.loadtxt(STORED / f"{path.stem}-scores.txt"), atol=1e-4)
    model = CoMetClassifier(preset, path, n_rounds=3).fit(X, hide_labels(y_true))
    assert (model.cotrained_.predict(X) == y_true).mean() > 0.9


def test_format_1_shard_trains_together_with_new_shards(preset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(f"collect --synthetic 1 --preset {preset} --rounds 2 --jobs 1 -o .".split()) == 0
    stored_shard = Shard.open(Path(shutil.copy(STORED / f"{STEMS[preset]}.shard", tmp_path)))
    for kind in ("neural", "forest"):
        assert main(f"train . --kind {kind} --forest-target ranking -o {kind}".split()) == 0
        provenance = load_ranker(tmp_path / kind, preset).provenance
        assert provenance.names == stored_shard.names
        assert stored_shard.family in provenance.families
