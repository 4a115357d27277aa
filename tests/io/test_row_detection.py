"""An ambiguous row at the top or the bottom of a table is a data row."""

import pytest

from tests.sample_files import read_with_flags

GIVEN_NAMES, FAMILY_NAMES = (
    ["Ann", "Bob", "Cy", "Di", "Ed"],
    ["Li", "Wu", "Ito", "Roy", "Fox", "Oz"],
)
FIRST_CELL_FACTORIES = {
    "sentences": lambda i: f"Please help {GIVEN_NAMES[i % 5]} with order {i}",
    "names": lambda i: f"{GIVEN_NAMES[i % 5]} {FAMILY_NAMES[i % 6]}",
    "cities": lambda i: ["Oslo", "Lyon"][i % 2],
    "ids": lambda i: f"INV {i}",
    "numbers": str,
}


def count_extra_data_rows(directory, column_kind, above="", below=""):
    """Return how many of the lines `above` and `below` 30 regular rows are read as data."""
    rows = [
        f"{FIRST_CELL_FACTORIES[column_kind](i)},{i % 7},{i}.5,{'ab'[i % 2]}\n" for i in range(30)
    ]
    above = above and f"{above}\n"
    (directory / "t.csv").write_text(f"first,rating,fee,churn\n{above}{''.join(rows)}{below}")
    return len(read_with_flags(directory / "t.csv").y) - len(rows)


@pytest.mark.parametrize(
    ("column_kind", "row"),
    [
        ("sentences", "My card is gone,unrated,,spam"),
        ("sentences", "Can you help?,unrated,free,spam"),
        ("names", "Zoe Ng,absent,waived,"),
        ("cities", "Rome,unrated,,spam"),
        ("ids", "INV 99,unrated,free,spam"),
        ("numbers", "unknown,unknown,pending,spam"),
    ],
)
def test_find_data_rows_with_unusual_first_row_keeps_it(tmp_path, column_kind, row):
    assert count_extra_data_rows(tmp_path, column_kind, above=row) == 1


@pytest.mark.parametrize(
    ("column_kind", "row"),
    [
        ("sentences", ",(stars),EUR,"),
        ("sentences", "What happened?,How was it?,What did you pay?,Will you stay?"),
        ("numbers", "Age of customer,Stars given,Monthly fee,Outcome"),
        ("numbers", "1. आयु क्या है,2. सेवा कैसी थी,3. फीस क्या थी,4. रुकेंगे या नहीं"),
        ("numbers", "ppm,,kg,"),
        ("numbers", "-,-,$,"),
    ],
)
def test_find_data_rows_with_units_or_questions_skips_them(tmp_path, column_kind, row):
    assert count_extra_data_rows(tmp_path, column_kind, above=row) == 0


@pytest.mark.parametrize(
    ("column_kind", "rows"),
    [
        ("sentences", "My card is gone,,,\nNote: I was charged twice,,,\n"),
        ("sentences", "\nMy card is gone,,,\n"),
        ("names", "Mary Jo Smith,,,\n"),
        ("names", "Total,3,4.5,\n"),
        ("cities", "New York,,,\n"),
        ("ids", "INV 99,,,\n"),
        ("numbers", "-5,,,\n"),
    ],
)
def test_find_data_rows_with_sparse_last_rows_keeps_them(tmp_path, column_kind, rows):
    assert count_extra_data_rows(tmp_path, column_kind, below=rows) == len(
        rows.strip().splitlines()
    )


@pytest.mark.parametrize(
    ("column_kind", "rows"),
    [
        ("sentences", "\nSource: help desk\n"),
        ("names", "Total,85,450,\n* without refunds\n"),
        ("cities", "All fees are in euros,,,\n"),
        ("sentences", "```\n"),
        ("ids", "Internal use only\n"),
        ("numbers", "(30 rows)\n"),
        ("numbers", "数据来自销售部门\n"),
    ],
)
def test_find_data_rows_with_totals_or_notes_skips_them(tmp_path, column_kind, rows):
    assert count_extra_data_rows(tmp_path, column_kind, below=rows) == 0


def test_find_data_rows_with_note_in_target_column_skips_it(tmp_path):
    (tmp_path / "t.csv").write_text("churn,x\n" + "a,1\nb,2\n" * 5 + "Source: help desk\n")
    assert read_with_flags(tmp_path / "t.csv").labels.classes.tolist() == ["a", "b"]
