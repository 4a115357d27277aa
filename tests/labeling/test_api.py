"""`label_file` and the estimator read a file in the same way."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from comet_torch import CoMetClassifier, LabelOptions, label_file

N_ROWS = 120
WORDS = ["apple", "pear", "plum", "cherry", "lemon", "mango", "fig", "melon", "peach", "grape"]
START = pd.Timestamp("2021-01-01")
# Each formats a cell from a row's index and a score from 0 to 99 that depends on its class.
CELL_FORMATS = {
    "plain": lambda row, score: f"{score / 7:.3f}",
    "whole": lambda row, score: str(score),
    "grouped": lambda row, score: f"{score * 1234.5:,.2f}",
    "thousands": lambda row, score: f"{score * 111:,}",
    "money": lambda row, score: f"${score / 10}{'KM'[score > 50]}",
    "share": lambda row, score: f"{score}%",
    "duration": lambda row, score: f"{score // 10}h {score % 10}m",
    "y_true": lambda row, score: ["FALSE", "True"][score > 50],
    "iso": lambda row, score: str(START + pd.Timedelta(hours=50 * score)),
    "day first": lambda row, score: f"{START + pd.Timedelta(days=score):%d/%m/%Y}",
    "category": lambda row, score: [str.title, str.upper][row % 2](WORDS[score // 10]),
    "zip": lambda row, score: f"{score // 10 * 9871:05}",
    "name": lambda row, score: f"{WORDS[score // 10]} {WORDS[row % 10]}",
    "payee": lambda row, score: f"{WORDS[score // 10]}*{row * 7919 % 10007:x}",
    "serial": lambda row, score: f"INV-{row:04}",
    "counter": lambda row, score: str(row + 1),
}


@settings(max_examples=6)
@given(
    names=st.lists(st.sampled_from(list(CELL_FORMATS)), min_size=3, max_size=6, unique=True),
    missing_marker=st.sampled_from(["", "NA", "?", "None", "#N/A", "unknown", "inf"]),
    classes=st.sampled_from([("no", "yes"), ("0", "1"), ("True", "False"), ("a", "b", "c")]),
    blank=st.sampled_from(["", "?"]),
    seed=st.integers(0, 99),
)
@pytest.mark.slow
def test_label_file_and_estimator_give_same_kinds_and_labels(
    tmp_path_factory, names, missing_marker, classes, blank, seed
):
    rng = np.random.default_rng(seed)
    y_true = rng.integers(len(classes), size=N_ROWS)
    columns = {}
    for name in names:
        scores = (rng.integers(70, size=N_ROWS) + 14 * y_true).tolist()
        columns[name] = [CELL_FORMATS[name](*pair) for pair in enumerate(scores)]
        columns[name][rng.integers(N_ROWS)] = missing_marker
    labels = np.where(rng.random(N_ROWS) < 0.4, np.array(classes)[y_true], blank)
    path = tmp_path_factory.mktemp("both") / "t.csv"
    pd.DataFrame(columns).assign(y=labels).to_csv(path, index=False)

    summary = label_file(path, "y", LabelOptions(ranker="rule"))
    frame = pd.read_csv(path)
    with warnings.catch_warnings(action="ignore"):
        model = CoMetClassifier(ranker="rule").fit(frame.drop(columns="y"), frame["y"])
    assert model.columns_.query("used")["kind"].to_dict() == summary.columns_used
    output = pd.read_csv(summary.output)
    assert (pd.factorize(model.transduction_)[0] == output["comet_label"].factorize()[0]).all()
    np.testing.assert_allclose(model.labels_["confidence"], output["comet_confidence"], atol=0.002)


def test_label_file_parquet_with_atypical_first_row_keeps_its_label(tmp_path):
    y_true = np.arange(N_ROWS) % 2
    frame = pd.DataFrame({name: np.array(["p", "q"], dtype=object)[y_true] for name in "uvw"})
    frame["y"] = np.where(frame.index < 60, np.array(["no", "yes"], dtype=object)[y_true], None)
    frame.loc[0] = ["odd", "rare", "strange", "fraud"]
    frame.to_parquet(tmp_path / "t.parquet")
    summary = label_file(tmp_path / "t.parquet", "y", LabelOptions(ranker="rule"))
    first = pd.read_parquet(summary.output).iloc[0]
    assert (first["comet_label"], first["comet_source"]) == ("fraud", "given")
    assert summary.accuracy.accuracy > 0.9
