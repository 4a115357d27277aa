"""Outputs and journals of every released version are read in full."""

import shutil
import subprocess
from collections import Counter
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from comet_torch import LabelOptions, label_file
from comet_torch.annotations.loading import load_annotations
from comet_torch.io.options import ReadOptions
from tests.annotations.user_actions import (
    FIRST_OUTPUT,
    INPUT_PATH,
    edit_table,
    label_marked_rows,
    open_review_session,
    run_labeling,
    write_input_table,
)
from tests.sample_files import read_text_frame, set_csv_cells

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
pytestmark = pytest.mark.usefixtures("fits")


def copy_stored_files(pattern):
    return min(shutil.copy(path, ".") for path in STORED_DIRECTORY.glob(pattern))


def run_and_read_labels(path):
    summary = label_file(path, "churn", LabelOptions(force=True, output="out.csv"))
    return summary, read_text_frame("out.csv").query("churn != ''").set_index("amount")["churn"]


@pytest.mark.parametrize("prior_change", ["nothing", "zeros", "upgraded and saved"])
def test_journal_version_1_with_its_output_keeps_all_labels(prior_change):
    """Release 0.2.0 wrote these files, with 10 user-selected labels and 24 sampled ones.

    The page corrected one of the 10. Then a label was entered in the output, the input was sorted,
    an annotation was corrected, and the input was reversed.
    """
    source = copy_stored_files("v1-finished*")
    journal = Path(f"{source}.answers")
    if prior_change == "zeros":
        journal.write_bytes(journal.read_bytes() + bytes(100))
    elif prior_change != "nothing":
        with open_review_session(source, "churn"):
            pass
        edit_table(
            source, lambda df: df.assign(change=df["change"] + "0").rename(columns={"city": "town"})
        )
    summary, labels = run_and_read_labels(source)
    assert labels[["3746.06", "472.48", "2188.01"]].tolist() == ["moved", "typed", "yes"]
    assert (len(labels), summary.accuracy.n, summary.accuracy.basis) == (35, 34, "sample")


def test_journal_version_1_without_header_keeps_its_labels():
    source = copy_stored_files("v1-reviewed*")
    journal = Path(f"{source}.answers")
    journal.write_text("\n".join(journal.read_text().splitlines()[2:]))
    with open_review_session(source, "churn") as session:
        assert session.labels == {0: "yes", 2: "no"}


@pytest.mark.parametrize("pattern", ["v3.csv*", "v3.labeled.csv", "v3.*"])
def test_journal_version_2_and_output_version_3_keep_histories(pattern, fits):
    """The files have 10 user-selected labels, of which one was confirmed, and 23 sampled ones.

    Of those, one was corrected, and one was undone and skipped.
    """
    summary, labels = run_and_read_labels(copy_stored_files(pattern))
    assert (len(labels), summary.accuracy.n, fits.last.sampled_mask.sum()) == (32, 32, 22)
    assert (
        (fits.last.initial_class_indices != fits.last.labels.class_indices).sum()
        == len(summary.sample_rows)
        == 1
    )
    assert read_text_frame("out.csv")["comet_doubt"][1] == "confirmed"


def test_journal_version_3_unmatched_label_is_described_by_its_cells():
    """It has 8 sampled labels."""
    edit_table(
        source := copy_stored_files("v4.csv*"), lambda cells: cells.query("ref != '1065'")[::-1]
    )
    with open_review_session(source) as session:
        assert len(session.labels) == 7
        assert "line 67 (no) [ref '1065', joined '2024-01-28', x '-1.28']" in session.warnings[0]


@pytest.mark.parametrize(
    ("name", "expected_counts"),
    [
        ("v4.labeled.csv", {"sampled": 8, "partly": 5, "sample": 15}),
        ("v4.labeled-2.csv", {"sampled": 8, "incomplete": 5, "dropped": 15}),
    ],
)
def test_output_version_4_keeps_its_states_and_its_input(name, expected_counts):
    """8 rows were sampled on the page, then 5 of 20 in the output. --sample 0 dropped the rest."""
    store = load_annotations(Path(copy_stored_files(name)), "y", ReadOptions())
    states = [
        *(label.provenance for label in store.labels.values()),
        *store.query_statuses.values(),
    ]
    assert Counter(states) == expected_counts
    set_csv_cells(copy_stored_files("v4.csv"), "y", 0, "from input")
    output = Path(name).rename("renamed.csv")
    assert load_annotations(output, "y", ReadOptions()).labels[0].name == "from input"


def test_output_version_2_without_confident_rows_has_no_estimate():
    source = copy_stored_files("v2-labeled.csv")
    assert run_and_read_labels(source)[0].accuracy.n == 50
    Path("out.csv").unlink()
    edit_table(
        source, lambda df: df[(df["churn"] != "") | (df["comet_confidence"].astype(float) < 0.95)]
    )
    assert run_and_read_labels(source)[0].accuracy is None


@pytest.mark.skipif(not shutil.which("soffice"), reason="LibreOffice is not installed")
def test_output_saved_by_libreoffice_keeps_sample_and_options(tmp_path):
    def save_with_libreoffice(suffix, path):
        profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
        command = [
            "soffice",
            profile,
            "--headless",
            "--convert-to",
            suffix,
            "--outdir",
            "saved",
            path,
        ]
        subprocess.run(command, check=True, capture_output=True, timeout=120)
        return Path("saved", path)

    y_true = write_input_table(80, n_labeled=24)
    pd.read_csv(INPUT_PATH).to_excel("book.xlsx", index=False)
    workbook = openpyxl.load_workbook("book.xlsx")
    workbook.create_sheet("Sums")["A1"] = "=SUM(Sheet1!C2:C81)"
    workbook.save("book.xlsx")
    options = {"sample": 20, "probabilities": True, "ignore": ["plan"]}
    run_labeling(INPUT_PATH, **options), run_labeling("book.xlsx", **options)
    rows = label_marked_rows(FIRST_OUTPUT, y_true)
    workbook = openpyxl.load_workbook("book.labeled.xlsx")
    for row in rows:
        workbook.active[f"F{row + 2}"] = y_true[row]
    workbook.save("book.labeled.xlsx")
    for path in [
        save_with_libreoffice("csv", FIRST_OUTPUT),
        save_with_libreoffice("xlsx", "book.labeled.xlsx"),
    ]:
        summary = run_labeling(path)
        assert (summary.accuracy.n, summary.accuracy.basis) == (44, "sample")
        assert summary.columns_left_out == {"plan": "ignored"}
    total = openpyxl.load_workbook(path, data_only=True)["Sums"]["A1"].value
    assert total == pytest.approx(pd.read_csv(INPUT_PATH)["fee"].sum())
