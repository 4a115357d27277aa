"""The `label` command from end to end, including repeated runs on its own output."""

import errno
import json
import shutil

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from comet_torch import label_file
from comet_torch.annotations.misplaced_values import check_comet_columns_unedited
from comet_torch.cli.main import main
from comet_torch.io.input_table import InputTable
from tests.sample_files import (
    make_customers,
    read_error_line,
    read_text_frame,
    read_with_flags,
    run_label_command,
    set_csv_cells,
)

FRAME, Y_TRUE = make_customers()


@pytest.fixture
def source(tmp_path):
    FRAME.to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv"


@pytest.fixture(scope="module")
def first_output(tmp_path_factory):
    path = tmp_path_factory.mktemp("first") / "table.csv"
    FRAME.to_csv(path, index=False)
    assert run_label_command(path, "--review", 10) == 0
    return path.with_name("table.labeled.csv")


@pytest.fixture
def output(first_output, source):
    """The output of a first run with --review 10, beside its input."""
    return shutil.copy(first_output, source.with_name(first_output.name))


def test_label_defaults_label_every_row_and_keep_every_cell(source, capsys):
    before = source.read_bytes()
    assert main(["label", str(source), "--target", "churn"]) == 0
    cells = read_text_frame(source.with_name("table.labeled.csv"))
    assert source.read_bytes() == before
    assert_frame_equal(cells[FRAME.columns], read_text_frame(source))
    assert cells["comet_label"][:60].tolist() == Y_TRUE[:60].tolist()
    assert (cells["comet_label"] == Y_TRUE)[60:].mean() > 0.8
    assert set(cells["comet_source"][:60]) == {"given"}
    assert set(cells["comet_source"][60:]) <= {"co-training", "predicted"}
    assert cells["comet_confidence"][60:].astype(float).between(0.5, 0.999).all()
    captured = capsys.readouterr()
    assert "160 rows, 60 with a label" in captured.out
    assert "90% interval" in captured.out
    assert captured.err == ""


def test_label_european_csv_gets_same_labels(output, tmp_path):
    (tmp_path / "european").mkdir()
    path = tmp_path / "european" / "table.csv"  # comet_check records the input's name.
    FRAME.to_csv(path, index=False, sep=";", decimal=",", encoding="cp1252", date_format="%d.%m.%Y")
    assert run_label_command(path, "--review", 10) == 0
    european = pd.read_csv(
        path.with_name("table.labeled.csv"), sep=";", decimal=",", encoding="cp1252"
    )
    assert_frame_equal(european.filter(like="comet_"), pd.read_csv(output).filter(like="comet_"))


def test_label_min_confidence_leaves_rows_blank_and_json_agrees(source, capsys):
    assert run_label_command(source, "--min-confidence", 0.9, "--ignore", "city", "--json") == 0
    summary = json.loads(capsys.readouterr().out)
    cells = pd.read_csv(summary["output"])
    assert cells["comet_label"].isna().equals(cells["comet_confidence"] < 0.9)
    assert summary["n_left_blank"] == cells["comet_label"].isna().sum() > 0
    assert summary["added"] == cells["comet_label"][60:].value_counts().to_dict()
    assert summary["columns_left_out"] == {"city": "ignored"}
    assert summary["accuracy"]["n"] == 60


def test_label_reviewed_rows_are_trained_on_but_not_evaluated(output, capsys):
    review_rows = read_text_frame(output).query("comet_review == 'review'").index
    assert len(review_rows) == 10 and review_rows.min() >= 60
    set_csv_cells(output, "churn", review_rows[:6], Y_TRUE[review_rows[:6]])
    assert run_label_command(output) == 0
    second = output.with_name("table.labeled-2.csv")
    assert (
        read_text_frame(second)["comet_review"][review_rows].tolist()
        == ["reviewed"] * 6 + ["review"] * 4
    )

    set_csv_cells(second, "churn", review_rows[6:8], Y_TRUE[review_rows[6:8]])
    capsys.readouterr()
    assert run_label_command(second, "--review", 1, "--json") == 0
    summary = json.loads(capsys.readouterr().out)
    third = read_text_frame(output.with_name("table.labeled-3.csv"))
    assert list(third)[: len(list(read_text_frame(output)))] == list(read_text_frame(output))
    assert (sum(summary["given"].values()), summary["accuracy"]["n"]) == (68, 60)
    assert list(summary["columns_used"]) == list(FRAME.columns[:-1])
    assert (third["comet_review"][review_rows] != "").all()
    assert [row + 2 for row in third.query("comet_review == 'review'").index] == summary[
        "review_rows"
    ]


@pytest.mark.parametrize("row", [3, 100], ids=["given", "predicted"])
@pytest.mark.parametrize("column", ["label", "confidence", "source", "review", "check"])
def test_label_label_entered_in_comet_column_fails(output, capsys, column, row):
    other_label = {"yes": "no", "no": "yes"}[read_text_frame(output)["comet_label"][row]]
    set_csv_cells(output, f"comet_{column}", row, other_label)
    assert run_label_command(output) == 1
    line = read_error_line(capsys)
    assert f"comet_{column}" in line and f"line {row + 2}" in line and "in 'churn'" in line
    set_csv_cells(output, "churn", row, other_label)
    check_comet_columns_unedited(read_with_flags(output).raw)
    assert read_with_flags(output).y[row] == other_label


def test_check_comet_columns_unedited_sorted_and_reformatted_output_passes(output):
    cells = read_text_frame(output).sort_values("city")
    cells["comet_label"] = cells["comet_label"].str.upper()
    confidence = pd.to_numeric(cells["comet_confidence"])
    cells["comet_confidence"] = confidence.map("{:.2f}".format, na_action="ignore")
    cells.loc[0, "churn"] = "yes"
    cells.to_csv(output, index=False)
    check_comet_columns_unedited(read_with_flags(output).raw)
    assert read_with_flags(output).y.value_counts().to_dict() == {"yes": 31, "no": 29}


def test_label_file_output_without_check_column_raises(output):
    read_text_frame(output).drop(columns="comet_check").to_csv(output, index=False)
    with pytest.raises(ValueError, match="comet_check is missing"):
        label_file(output, "churn")


def test_label_force_replaces_output_and_keeps_labels_entered_in_it(source, output, capsys):
    assert run_label_command(source) == 1
    assert "--force" in read_error_line(capsys)
    assert run_label_command(source, "--force") == 0
    set_csv_cells(output, "churn", 100, "no")
    assert run_label_command(source, "--force") == 0
    assert "typed into table.labeled.csv" in capsys.readouterr().out
    assert read_text_frame(output)["churn"][100] == "no"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "table.csv", "--force"], "never changed"),
        (["-o", "out.xlsx"], "must end in .csv"),
        (["-o", "missing/out.csv"], "does not exist"),
        (["--report", "notes.txt"], "must end in .html"),
        (["--target", "chrun"], "did you mean 'churn'"),
        (["--target", "yes"], "no column is called 'yes'"),
        (["--target", ""], "needs the name"),
        (["--target", "comet_label"], "your own label column"),
        (["--kind", "city=number"], "'city' was declared a number, but holds"),
        (["--kind", "town=text"], "no column is called 'town'"),
        (["--encoding", "latin-99"], "unknown encoding"),
        (["--min-confidence", "90"], "min_confidence must be between 0 and 1, got 90"),
        (["--ranker", "no-such-ranker"], "no-such-ranker"),
    ],
)
def test_label_invalid_option_prints_one_line_and_writes_nothing(
    source, monkeypatch, capsys, options, message
):
    monkeypatch.chdir(source.parent)
    assert run_label_command(source, *options) == 1
    assert message in read_error_line(capsys)
    assert list(source.parent.iterdir()) == [source]


def test_label_full_disk_leaves_no_file(source, monkeypatch, capsys):
    def write_half(self, stream, *added):
        stream.write(b"amount,")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(InputTable, "write", write_half)
    assert run_label_command(source, "--report", source.with_name("report.html")) == 1
    assert "table.labeled.csv: No space left" in read_error_line(capsys)
    assert list(source.parent.iterdir()) == [source]


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_label_typed_file_keeps_label_dtype_in_every_run(tmp_path, suffix):
    format_name = {"xlsx": "excel"}.get(suffix, suffix)
    frame, y_true = make_customers(classes=(-1, 1))
    getattr(frame, f"to_{format_name}")(tmp_path / f"t.{suffix}", index=False)
    assert run_label_command(tmp_path / f"t.{suffix}", "--review", 5) == 0
    assert run_label_command(tmp_path / f"t.labeled.{suffix}") == 0
    second = getattr(pd, f"read_{format_name}")(
        tmp_path / f"t.labeled-2.{suffix}", dtype_backend="pyarrow"
    )
    labels = second["comet_label"].dropna()
    assert len(labels) == len(y_true) - 20
    assert (labels.to_numpy(object) == y_true[labels.index]).mean() > 0.8
    assert second["comet_review"].value_counts().to_dict() == {"sample": 20, "review": 5}


def test_label_paper_preset_estimates_accuracy_by_cross_validation(source, capsys):
    frame = FRAME[:80].assign(churn=["rare", *FRAME["churn"][1:80]])
    frame.to_csv(source, index=False)
    assert run_label_command(source, "--preset", "paper", "--json") == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["accuracy"]["n"] == 60
    assert summary["accuracy"]["accuracy"] > 0.7
    assert sum("rare" in note for note in summary["notes"]) == 1
