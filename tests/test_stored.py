"""Files of format version 2, as commit e31cd80 wrote them from synthetic tables.

Each output is of a second pass. The input has 30 labels; the 20 rows of `--sample 20` were typed
in, and then came `--review 10 --probabilities --explain --ignore visits`.
"""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from comet_torch import load_ranker
from comet_torch.cli.main import main
from comet_torch.training.shards import Shard
from tests.sample_files import run_label_command

STORED_DIRECTORY = Path(__file__).parent / "stored"
SHARD_PATH = STORED_DIRECTORY / "v2-default.shard"
READERS = {
    "csv": pd.read_csv,
    "xlsx": pd.read_excel,
    "parquet": pd.read_parquet,
    "jsonl": partial(pd.read_json, lines=True),
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", ["neural", "forest"])
def test_load_ranker_stored_checkpoint_reproduces_scores(kind):
    ranker = load_ranker(STORED_DIRECTORY / f"v2-default-{kind}.safetensors")
    scores = ranker.score(Shard.open(SHARD_PATH).load().get_features(0, ranker.provenance.names))
    assert_allclose(
        scores, np.loadtxt(STORED_DIRECTORY / f"v2-default-{kind}-scores.txt"), atol=1e-5
    )


def test_train_stored_and_new_shard_uses_both(tables, tmp_path):
    old = Shard.open(Path(shutil.copy(SHARD_PATH, tmp_path)))
    shutil.copy(tables / "a.parquet", tmp_path)
    collect = "collect --folder . --seeds 1 --labels 30 --rounds 2 --jobs 1 -o ."
    assert main(collect.split()) == 0
    for kind in ("neural", "forest"):
        assert main(f"train . --kind {kind} --forest-target ranking -o {kind}".split()) == 0
        provenance = load_ranker(tmp_path / kind, "default").provenance
        assert provenance.names == old.names
        assert set(provenance.families) == {old.family, "a"}


@pytest.mark.parametrize("suffix", READERS)
def test_label_stored_output_keeps_labels_sample_and_options(suffix, capsys):
    path = shutil.copy(STORED_DIRECTORY / f"v2-labeled.{suffix}", ".")
    assert run_label_command(path, "--json") == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["given"] == {"no": 26, "yes": 24} and summary["accuracy"]["n"] == 50
    assert summary["columns_left_out"] == {"visits": "ignored"}
    first, second = summary["progress"]
    assert first == {"n_labels": 30, "mean_confidence": 0.927, "accuracy": 0.99}
    assert second["n_labels"] == 50

    source, old, new = map(
        READERS[suffix], (STORED_DIRECTORY / f"v2-input.{suffix}", path, summary["output"])
    )
    assert new[source.columns].drop(columns="churn").equals(source.drop(columns="churn"))
    assert new["churn"].equals(old["churn"])
    assert new["comet_label"].where(old["churn"].notna()).equals(old["churn"])
    marks = old["comet_review"]
    assert marks.value_counts().to_dict() == {"sampled": 20, "review": 10}
    assert new["comet_review"].equals(marks)
    assert {"comet_reason", "comet_proba_no", "comet_proba_yes"} <= set(new)


@pytest.mark.parametrize("suffix", READERS)
def test_label_input_reads_labels_from_stored_output(suffix, capsys):
    source = shutil.copy(STORED_DIRECTORY / f"v2-input.{suffix}", f"t.{suffix}")
    shutil.copy(STORED_DIRECTORY / f"v2-labeled.{suffix}", f"t.labeled-2.{suffix}")
    assert run_label_command(source, "--json") == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["given"] == {"no": 26, "yes": 24}
    assert (summary["accuracy"]["n"], summary["accuracy"]["basis"]) == (50, "sample")
