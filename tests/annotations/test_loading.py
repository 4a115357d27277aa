"""A run on an output reads its input and the earlier outputs, and restores no outdated label."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

from comet_torch import LabelOptions, label_file
from comet_torch.annotations import loading
from tests.annotations.user_actions import (
    FIRST_OUTPUT,
    INPUT_PATH,
    SECOND_OUTPUT,
    edit_table,
    finish_session,
    flip_label,
    open_review_session,
    run_labeling,
    write_input_table,
)
from tests.sample_files import read_text_frame, set_csv_cells

pytestmark = pytest.mark.usefixtures("fits")
STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


def get_labels(summary, target="y"):
    return read_text_frame(summary.output)[target]


@pytest.mark.parametrize("output", [FIRST_OUTPUT, "result.csv"])
def test_label_output_reads_labels_typed_into_the_input(output):
    y_true = write_input_table(n_labeled=20)
    run_labeling(INPUT_PATH, output=output)
    set_csv_cells(INPUT_PATH, "y", [3, 50], [flip_label(y_true[3]), "from input"])
    set_csv_cells(output, "y", 60, "from output")
    edit_table(output, lambda cells: cells[::-1])
    summary = run_labeling(output)
    labels = get_labels(summary).to_numpy()[::-1]
    assert labels[[3, 50, 60]].tolist() == [flip_label(y_true[3]), "from input", "from output"]
    assert "Labels typed into t.csv: 2." in summary.notes
    set_csv_cells(INPUT_PATH, "y", 70, "later")
    assert get_labels(run_labeling(summary.output)).to_numpy()[::-1][70] == "later"


def test_label_output_without_labels_finds_an_input_of_another_name():
    write_input_table()
    run_labeling(INPUT_PATH, output="result.csv", codebook=["no", "yes"], sample=0)
    set_csv_cells(INPUT_PATH, "y", [0, 1], ["no", "yes"])
    assert sum(run_labeling("result.csv").given.values()) == 2


def test_finish_on_an_output_includes_labels_typed_into_the_input():
    write_input_table(n_labeled=20)
    run_labeling(INPUT_PATH)
    with open_review_session(FIRST_OUTPUT) as session:
        set_csv_cells(INPUT_PATH, "y", 50, "from input")
        assert get_labels(finish_session(session))[50] == "from input"


def test_label_output_sample_typed_into_the_input_counts():
    y_true = write_input_table()
    run_labeling(INPUT_PATH, sample=40)
    rows = read_text_frame(FIRST_OUTPUT).query("comet_review == 'sample'").index
    set_csv_cells(INPUT_PATH, "y", rows, y_true[rows])
    accuracy = run_labeling(FIRST_OUTPUT).accuracy
    assert (accuracy.n, accuracy.basis) == (40, "sample")


def test_label_output_different_labels_in_input_and_output_conflict():
    write_input_table(n_labeled=20)
    run_labeling(INPUT_PATH)
    set_csv_cells(INPUT_PATH, "y", 50, "yes")
    set_csv_cells(FIRST_OUTPUT, "y", 50, "no")
    with pytest.raises(ValueError, match=r"disagree on line 52 .*'yes' in the input"):
        run_labeling(FIRST_OUTPUT)


CORRECTIONS = {
    "one": lambda cells: cells.assign(y=cells["y"].mask(cells.index == 3, "corrected")),
    "cleared": lambda cells: cells.assign(y=cells["y"].mask(cells.index == 3, "")),
    "all": lambda cells: cells.assign(y=cells["y"].replace({"yes": "no", "no": "yes"})),
    "class renamed": lambda cells: cells.assign(y=cells["y"].replace("yes", "churned")),
    "replaced everywhere": lambda cells: cells.replace("yes", "churned"),
}


@pytest.mark.parametrize("keeps_first", [True, False])
@pytest.mark.parametrize("correction", CORRECTIONS)
def test_label_output_unchanged_input_never_overrides_a_correction(correction, keeps_first):
    write_input_table(n_labeled=30)
    run_labeling(INPUT_PATH)
    edit_table(FIRST_OUTPUT, CORRECTIONS[correction])
    expected, path = read_text_frame(FIRST_OUTPUT)["y"], FIRST_OUTPUT
    for _ in range(2):
        edit_table(INPUT_PATH, lambda cells: cells.sort_values("x"))
        summary = run_labeling(path)
        assert get_labels(summary).equals(expected)
        assert not any(INPUT_PATH in note for note in summary.notes)
        path = summary.output
        if not keeps_first:
            Path(FIRST_OUTPUT).unlink(missing_ok=True)


@pytest.mark.parametrize("path", [INPUT_PATH, SECOND_OUTPUT])
def test_label_case_sensitive_from_the_second_run_causes_no_conflict(path):
    write_input_table(n_labeled=20)
    edit_table(INPUT_PATH, lambda cells: cells.assign(y=cells["y"].str.title()))
    run_labeling(INPUT_PATH)
    set_csv_cells(FIRST_OUTPUT, "y", 3, "Corrected")
    run_labeling(FIRST_OUTPUT, case_sensitive=True)
    summary = run_labeling(path)
    assert (get_labels(summary)[3], sum(summary.given.values())) == ("Corrected", 20)


def test_label_output_equal_rows_keep_their_corrections_after_one_is_deleted():
    pd.DataFrame({"w": "a", "x": [1, 2, 3] * 10, "y": [*"pqpqpq", *[""] * 24]}).to_csv(
        INPUT_PATH, index=False
    )
    run_labeling(INPUT_PATH)
    set_csv_cells(FIRST_OUTPUT, "y", 3, "corrected")
    edit_table(FIRST_OUTPUT, lambda cells: cells[1:])
    assert get_labels(run_labeling(FIRST_OUTPUT))[:6].tolist() == [
        "q",
        "p",
        "corrected",
        "p",
        "q",
        "",
    ]


def test_label_output_without_comet_columns_keeps_its_corrections():
    write_input_table(n_labeled=20)
    run_labeling(INPUT_PATH)
    set_csv_cells(FIRST_OUTPUT, "y", 3, "corrected")
    edit_table(FIRST_OUTPUT, lambda cells: cells.filter(regex="^(?!comet_)"))
    set_csv_cells(INPUT_PATH, "y", 50, "from input")
    summary = run_labeling(FIRST_OUTPUT)
    assert "t.csv has other labels for these rows of t.labeled.csv: line 5." in summary.notes[0]
    assert get_labels(run_labeling(SECOND_OUTPUT))[[3, 50]].tolist() == ["corrected", "from input"]


def test_label_output_large_file_is_read_only_if_it_changed(monkeypatch):
    opened_names, open_file = [], loading._open_related_file

    def record_open(path, *arguments):
        opened_names.append(path.name)
        return open_file(path, *arguments)

    monkeypatch.setattr(loading, "_open_related_file", record_open)
    write_input_table(n_labeled=20)
    edit_table(
        INPUT_PATH,
        lambda cells: cells.assign(remark="x" * (loading.MIN_SKIPPED_FILE_BYTES // 200)),
    )
    run_labeling(INPUT_PATH, ignore=["remark"])
    run_labeling(FIRST_OUTPUT)
    run_labeling(SECOND_OUTPUT)
    assert opened_names == []
    Path("t.labeled-3.csv").unlink()
    for path, row in [(INPUT_PATH, 50), (FIRST_OUTPUT, 51), (SECOND_OUTPUT, 52)]:
        set_csv_cells(path, "y", row, "typed")
    assert get_labels(run_labeling(SECOND_OUTPUT))[50:53].tolist() == ["typed"] * 3
    assert opened_names == [FIRST_OUTPUT, INPUT_PATH]


def copy_old_outputs():
    """Create an input, and two outputs of version 2 in which row 0 was corrected."""
    cells = read_text_frame(STORED_DIRECTORY / "v2-labeled.csv")
    cells.filter(regex="^(?!comet_)").to_csv(INPUT_PATH, index=False)
    cells.to_csv(FIRST_OUTPUT, index=False)
    labeled = cells.query("churn != ''")
    corrected_row = labeled.index[0]
    donor_row = labeled.index[labeled["churn"] != labeled["churn"][corrected_row]][0]
    columns = ["churn", "comet_label", "comet_check"]
    cells.loc[corrected_row, columns] = cells.loc[donor_row, columns]
    cells.to_csv(SECOND_OUTPUT, index=False)
    set_csv_cells(FIRST_OUTPUT, "churn", corrected_row, cells["churn"][corrected_row])
    return cells["churn"], cells.index[cells["churn"] == ""]


@pytest.mark.parametrize("keeps_first", [True, False])
def test_label_old_output_reads_earlier_files_and_keeps_its_corrections(keeps_first):
    expected, blank_rows = copy_old_outputs()
    for path, row in zip([INPUT_PATH, FIRST_OUTPUT][: 1 + keeps_first], blank_rows, strict=False):
        set_csv_cells(path, "churn", row, "typed")
        expected[row] = "typed"
    if not keeps_first:
        Path(FIRST_OUTPUT).unlink()
    os.utime(SECOND_OUTPUT)
    summary = label_file(SECOND_OUTPUT, "churn")
    assert get_labels(summary, "churn").equals(expected)
    assert any("has other labels" in note for note in summary.notes) != keeps_first
    summary = label_file(summary.output, "churn")
    assert get_labels(summary, "churn").equals(expected)
    assert not any("has other labels" in note for note in summary.notes)


@pytest.mark.parametrize("stem", ["v1-finished", "v3"])
def test_label_released_output_reads_its_input(stem):
    for path in STORED_DIRECTORY.glob(f"{stem}.*"):
        shutil.copy(path, ".")
    source, output = f"{stem}.csv", f"{stem}.labeled.csv"
    expected = read_text_frame(output).set_index("amount")["churn"]
    amount = expected.index[(expected == "") & ~expected.index.duplicated(keep=False)][0]
    cells = read_text_frame(source)
    set_csv_cells(source, "churn", cells.index[cells["amount"] == amount], "from input")
    summary = label_file(output, "churn", LabelOptions(output="out.csv"))
    labels = read_text_frame(summary.output).set_index("amount")["churn"]
    assert labels[amount] == "from input"
    changed = labels[(labels != expected) & (expected != "")]
    assert set(changed) <= {"moved"}  # The journal of version 1 has that later correction.
