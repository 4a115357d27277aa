"""What one labeling run stores for the next: its options and class hashes."""

import csv
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from comet_torch import LabelOptions, label_file
from comet_torch.annotations.misplaced_values import hash_labels
from comet_torch.io.options import ReadOptions
from comet_torch.preprocessing.column_rules import COLUMN_KINDS
from tests.sample_files import make_customers, read_text_frame, read_with_flags

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
FRAME = make_customers()[0]
OPTIONS = LabelOptions(
    ignore=["reason & note"],
    kinds={"floor": "nominal"},
    unlabeled=["todo"],
    dates="day-first",
    case_sensitive=True,
    ranker="rule",
)


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    path = tmp_path_factory.mktemp("first") / "t.csv"
    FRAME.assign(
        floor=FRAME["visits"] % 4,
        joined=[f"0{1 + i % 9}/0{1 + i % 7}/2024" for i in range(160)],
        churn=FRAME["churn"].fillna("todo"),
        **{"reason & note": FRAME["churn"]},
    ).to_csv(path, index=False)
    return label_file(path, "churn", OPTIONS)


@pytest.mark.parametrize("name", ["sorted.csv", "sorted.xlsx"])
def test_stored_options_survive_sorting_saving_and_later_runs(first_run, tmp_path, name):
    cells = pd.read_csv(first_run.output).sort_values("amount").iloc[3:]
    if name.endswith("csv"):
        cells.to_csv(tmp_path / name, index=False, sep=";", decimal=",", quoting=csv.QUOTE_ALL)
    else:
        cells.to_excel(tmp_path / name, index=False)
    third_run = label_file(label_file(tmp_path / name, "churn").output, "churn")
    assert (third_run.columns_used, third_run.columns_left_out) == (
        first_run.columns_used,
        first_run.columns_left_out,
    )
    assert third_run.columns_used["floor"] == "nominal"
    assert set(third_run.given) == {"yes", "no"}
    assert "--ignore reason & note" in third_run.notes[0]


def test_stored_options_are_overridden_by_new_ones(first_run):
    table = read_with_flags(
        first_run.output, "--kind", "reason & note=text", "--class", "todo", "--ignore", "city"
    )
    assert table.excluded_columns == {"city": "ignored"}
    assert "todo" in table.labels.classes
    with pytest.raises(ValueError, match="--unlabeled todo"):
        read_with_flags(first_run.output, "--forget-options")


def test_stored_option_for_deleted_column_is_dropped_with_note(first_run, tmp_path):
    read_text_frame(first_run.output).drop(columns="floor").to_csv(tmp_path / "t.csv", index=False)
    assert "'floor', which is no column now" in read_with_flags(tmp_path / "t.csv").notes[0]


def test_stored_encoding_and_literal_quotes_apply_until_file_is_resaved(tmp_path):
    frame = FRAME.assign(city=['"Ørsted', "Þing"] * 80)
    frame.to_csv(tmp_path / "t.tsv", index=False, sep="\t", quoting=3, encoding="cp861")
    options = LabelOptions(encoding="cp861", literal_quotes=True, ranker="rule")
    output = Path(label_file(tmp_path / "t.tsv", "churn", options).output)
    assert read_with_flags(output).features["city"].tolist() == frame["city"].tolist()
    cells = pd.read_csv(output, sep="\t", quoting=3, encoding="cp861")
    cells.to_csv(output, index=False, sep="\t")
    assert read_with_flags(output).features["city"].tolist() == frame["city"].tolist()


@given(
    names=st.lists(st.text(min_size=1), max_size=3),
    kinds=st.dictionaries(st.text(min_size=1), st.sampled_from(COLUMN_KINDS), max_size=2),
)
def test_options_cell_round_trip_preserves_any_options(names, kinds):
    options = ReadOptions(ignore=names, kinds=kinds, decimal=",")
    options = replace(options, unlabeled=names[:1], classes=names[1:])
    assert ReadOptions.from_cell(options.to_cell()) == options


def test_hash_labels_known_names_equal_stored_hashes():
    hashes = hash_labels(pa.array(["Résilié", "re\u0301silie\u0301", "01", "ΟΔΟΣ"]), False)
    assert hashes.to_pylist() == ["7ef96412", "7ef96412", "83dcefb7", "72d55d36"]


@pytest.mark.parametrize(
    "path", sorted(STORED_DIRECTORY.glob("v1-labeled*")), ids=lambda path: path.name
)
def test_output_version_1_with_entered_labels_is_read_in_full(path, tmp_path):
    def read_table(file):
        if path.suffix == ".csv":
            european = {"sep": ";", "encoding": "cp1252"} if "european" in path.name else {}
            return pd.read_csv(file, dtype=str, **european)
        return (pd.read_excel if path.suffix == ".xlsx" else pd.read_parquet)(file)

    summary = label_file(shutil.copy(path, tmp_path), "churn")
    old, new = read_table(path), read_table(summary.output)
    entered_mask = old["comet_review"] == "review"
    assert (sum(summary.given.values()), summary.n_reviewed, entered_mask.sum()) == (45, 5, 5)
    assert all("č" not in name for name in summary.given)  # as a guess at the encoding has it
    assert new.columns[: old.shape[1]].equals(old.columns)
    assert_frame_equal(new.iloc[:, :6], old.iloc[:, :6])
    assert new["comet_label"][entered_mask].tolist() == old["churn"][entered_mask].tolist()
    assert set(new["comet_review"][entered_mask]) == {"reviewed"}
