"""Delimited files in many styles are read like a clean one, and written back in their style."""

import csv
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal, assert_series_equal

from comet_torch.io import csv_reader, sheet
from comet_torch.io.options import ReadOptions
from tests.sample_files import make_customers, read_with_flags, write_table

FRAME = make_customers()[0]
CLEAN_CSV = FRAME.to_csv(index=False, lineterminator="\n")
HEADER, BODY = CLEAN_CSV.split("\n", 1)
SWAP_DECIMAL_MARKS = str.maketrans(".,", ",.")
QUICK_SETTINGS = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def format_csv(column, formatter, **options):
    """Return `FRAME` as CSV, with `formatter` applied to the cells of `column`."""
    cells = FRAME[column].map(formatter, na_action="ignore")
    return FRAME.assign(**{column: cells}).to_csv(index=False, **options)


CSV_VARIANTS = {
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "all quoted": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "spaces after commas": CLEAN_CSV.replace(",", ", "),
    "old Mac line ends": CLEAN_CSV.replace("\n", "\r"),
    "byte-order mark": CLEAN_CSV.encode("utf-8-sig"),
    "Windows-1252": CLEAN_CSV.encode("cp1252"),
    "UTF-16": CLEAN_CSV.encode("utf-16"),
    "title rows": "Churn\nTarget,churn\n\n" + CLEAN_CSV,
    "separator line": "sep=;\n" + CLEAN_CSV.replace(",", ";"),
    "empty rows": CLEAN_CSV.replace("\n", "\n\n,,,,,\n  \n", 3),
    "trailing separators": CLEAN_CSV.replace("\n", ",\n"),
    "units row": f"{HEADER}\nEUR,%,,,,\n{BODY}",
    "a survey's headers": f"{HEADER}\n1. How much?,Up?,How often?,Since?,Where?,Left?\n"
    + ",".join(f"{{ImportId:QID{i}}}" for i in range(6))
    + f"\n{BODY}",
    "Mac Roman": CLEAN_CSV.encode("mac_roman"),
    "repeated header": f"{CLEAN_CSV}{HEADER}\n",
    "totals and a note": CLEAN_CSV + "Total,12.5,40000,,,\n\nSource: sales export\n",
    "NA from R": FRAME.to_csv(index=False, na_rep="NA"),
    "question marks": FRAME.to_csv(index=False, na_rep="?"),
    "label spellings": CLEAN_CSV.replace(",yes\n", ",YES\n", 2).replace(",yes\n", ",Yes \n", 2),
    "thousands commas": format_csv("visits", "{:,}".format),
    "thousands points": format_csv(
        "visits", lambda n: f"{n:,}".translate(SWAP_DECIMAL_MARKS), sep=";", decimal=","
    ),
    "currency": format_csv("amount", "${:,.2f}".format),
    "accounting": format_csv("change", lambda x: f"({-x})" if x < 0 else f"{x}"),
    "units": format_csv("change", "{} kg".format),
    "day first": FRAME.to_csv(index=False, date_format="%d.%m.%Y"),
    "month first": FRAME.to_csv(index=False, date_format="%m/%d/%y"),
    "month names": FRAME.to_csv(index=False, date_format="%B %d, %Y"),
    "short month names": FRAME.to_csv(index=False, date_format="%d-%b-%y"),
}


def save_file(directory, content, name="table.csv"):
    path = directory / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read_single_column(directory, cells, *options):
    """Read a file whose only feature, `x`, has `cells`."""
    rows = [f"{cell};{'ab'[i % 2]}" for i, cell in enumerate(cells)]
    return read_with_flags(save_file(directory, "\n".join(["x;churn", *rows])), *options)


def test_read_table_with_clean_csv_returns_typed_columns(tmp_path):
    table = read_with_flags(save_file(tmp_path, CLEAN_CSV))
    expected = FRAME.drop(columns="churn")
    assert_frame_equal(table.features, expected, check_dtype=False)
    assert table.y.dropna().tolist() == FRAME["churn"].dropna().tolist()


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_read_table_with_csv_variant_equals_clean_csv(tmp_path, variant):
    clean, table = (
        read_with_flags(save_file(tmp_path, CLEAN_CSV)),
        read_with_flags(save_file(tmp_path, CSV_VARIANTS[variant])),
    )
    assert_frame_equal(table.features, clean.features)
    assert_series_equal(table.y, clean.y)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1.234", "56"], ["--decimal", ","], [1234, 56]),
        (["1.234", "56"], ["--decimal", "."], [1.234, 56]),
        (["1.234", "5,5"], [], [1234, 5.5]),
        (["1,234", "1,234,567"], [], [1234, 1234567]),
        (["1\u00a0234,5 €", "\u22122,5 €"], [], [1234.5, -2.5]),
        (["1'234.5", "7-"], [], [1234.5, -7]),
        (["50%", "0.25", "-", "#DIV/0!", "inf"], [], [0.5, 0.25, np.nan, np.nan, np.nan]),
        (["8:30", "12:00:36"], [], [30600, 43236]),
        (["12:15 AM", "1:30 pm", "12:00 PM"], [], [900, 48600, 43200]),
        (["1h 30m", "45 mins", "2 days", "1 day, 2:00:00"], [], [5400, 2700, 172800, 93600]),
        (["PT1M", "1 week", "2 hrs 5 secs"], [], [60, 604800, 7205]),
        (["$1.5M", "$173.2K", "$2bn", "$950"], [], [1.5e6, 173200, 2e9, 950]),
        (["5k", "500"], [], [5000, 500]),
        (["\uff11\uff12", "5"], [], [12, 5]),
        (["2 kg", "3 kg", "500 g"], [], [2, 3, 0.5]),
        (["2 MB", "3 MB", "1.5 GB"], [], [2, 3, 1500]),
        (["12 USD", "EUR 7"], [], [12, 7]),
        (["TRUE", "false"], [], [1, 0]),
    ],
)
def test_read_table_with_formatted_numbers_parses_values(tmp_path, cells, options, expected):
    np.testing.assert_allclose(
        read_single_column(tmp_path, cells, *options).features["x"], expected
    )


@pytest.mark.parametrize(
    "cells",
    [
        ["0", "1", "2", "3+"],
        ["1.2.10", "1.3.11"],
        ["1a", "2"],
        ["02134", "36347"],
        ["A1", "A2"],
        ["1st", "2nd"],
    ],
)
def test_read_table_with_number_like_codes_keeps_text(tmp_path, cells):
    assert read_single_column(tmp_path, cells).features["x"].tolist() == cells


def test_read_table_with_word_among_numbers_reports_missing_value(tmp_path):
    table = read_single_column(tmp_path, [*map(str, range(20)), "about 7"])
    assert table.features["x"].isna().tolist() == [False] * 20 + [True]
    assert "'about 7' on line 22" in table.notes[0]


@pytest.mark.parametrize(("order", "month"), [("day-first", 2), ("month-first", 1)])
def test_read_table_with_dates_option_uses_that_order(tmp_path, order, month):
    table = read_single_column(tmp_path, ["01/02/2024 1:30 PM", "03/04/2024"], "--dates", order)
    assert table.features["x"][0] == pd.Timestamp(2024, month, 3 - month, 13, 30)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x;churn\n56;a\n1.234;b\n", "'1.234' on line 3.*--decimal"),
        ("x,churn\n01/02/2024,a\n03/04/2024,b\n", "'01/02/2024' on line 2.*--dates"),
        ("x,churn\n1,EU\n2,NA\n3,\n4,US\n", "line 3.*--unlabeled NA.*--class NA"),
        ('x,churn\n"two\nlines",a\n1,2,b\n', "line 4 has 3 cells"),
        ('x,churn\n1,a\n"2,b\n3,a\n', "line 3 .*--literal-quotes"),
        ("x;y;chrun\n1;2;a\n", "did you mean 'chrun'"),
        ("x,y\n1,a\n", "the columns are 'x', 'y'"),
        ("x,churn,churn\n1,a,b\n", "2 columns are called"),
        ("churn\na\nb\n", "no column to learn from"),
        ("x,churn\n1,\n2,?\n", "No row has a label"),
        ("x,churn\n1,a\n2,A\n", "at least two classes"),
        ("x,churn\n" + "".join(f"1,{i}.5\n" for i in range(30)), "not measurements"),
        ("x,churn\n", "no rows"),
        *(
            (
                "x,churn\n1,a\n2,b\n3,\n" + f"4,{word}\n" * 4,
                f"--unlabeled {word} or --class {word}",
            )
            for word in ["unknown", "-1", "-", "TBD"]
        ),
        ("\n\n", "empty"),
        (bytes(range(256)) * 8, "not a text file"),
    ],
)
def test_read_table_with_ambiguous_or_invalid_csv_raises_with_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read_with_flags(save_file(tmp_path, content))


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["EU", "NA", ""], ["--class", "NA"], ["EU", "NA", "-"]),
        (["EU", "NA", "", "US"], ["--unlabeled", "NA"], ["EU", "-", "-", "US"]),
        (["0", "1", "-1.0"], ["--unlabeled=-1"], ["0", "1", "-"]),
        (["1", "-1", "1.0", ""], [], ["1", "-1", "1", "-"]),
        (["a", "b", *["TBD"] * 3], ["--class", "tbd"], ["a", "b", *["TBD"] * 3]),
        (["a", "b", *["-1"] * 3, *[""] * 4], [], ["a", "b", *["-1"] * 3, *["-"] * 4]),
        (["None", "mild", ""], [], ["None", "mild", "-"]),
        (["A", "a"], ["--case-sensitive"], ["A", "a"]),
        (["churn", "stay", "churn"], [], ["churn", "stay", "churn"]),
    ],
)
def test_read_table_with_label_options_separates_classes_from_blanks(
    tmp_path, cells, options, expected
):
    path = save_file(tmp_path, "x,churn\n" + "".join(f"{i},{c}\n" for i, c in enumerate(cells)))
    assert read_with_flags(path, *options).y.fillna("-").tolist() == expected


def test_read_table_with_literal_quotes_keeps_quotation_marks(tmp_path):
    path = save_file(tmp_path, 'x\tchurn\n"big" box\ta\n"open\tb\n', "table.tsv")
    assert read_with_flags(path, "--literal-quotes").features["x"].tolist() == [
        '"big" box',
        '"open',
    ]


def test_read_table_with_ignored_column_excludes_it(tmp_path):
    path = save_file(tmp_path, "x,x,Y,churn\n1,2,3,a\n4,5,6,b\n")
    assert list(read_with_flags(path, "--ignore", "y").features) == ["x", "x.1"]
    with pytest.raises(ValueError, match="no column is called 'z'"):
        read_with_flags(path, "--ignore", "z")


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_COLUMNS", "MAX_CELLS"])
def test_read_table_above_size_limit_raises(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(sheet, limit, 5)
    with pytest.raises(ValueError, match="more than 5 "):
        read_with_flags(save_file(tmp_path, CLEAN_CSV))


def test_write_with_european_csv_keeps_separator_decimal_and_encoding(tmp_path):
    lines = ["Größen", "", "plz;wert;churn", "01234;0,10;ja", "#5;2,50;nein", "Summe;2,6;", ""]
    table = read_with_flags(save_file(tmp_path, "\r\n".join(lines).encode("cp1252")))
    write_table(table, tmp_path / "out.csv", {"comet_confidence": pa.array([1.0, 0.875])})
    suffixes = ["", "", ";comet_confidence", ";1", ";0,875", ";", ""]
    expected = "\r\n".join(
        line + terminator for line, terminator in zip(lines, suffixes, strict=True)
    )
    assert (tmp_path / "out.csv").read_bytes() == expected.encode("cp1252")


@QUICK_SETTINGS
@given(
    cells=st.lists(st.text(',;"\t\n\r #=?0aé'), min_size=2, max_size=6),
    separator=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n"]),
)
def test_write_with_arbitrary_cells_keeps_them(tmp_path_factory, cells, separator, line_end):
    rows = [["n", "x", "churn"], *([str(i), c, "ab"[i % 2]] for i, c in enumerate(cells))]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=line_end, quoting=1).writerows(rows)
    path = save_file(tmp_path_factory.mktemp("cells"), text.getvalue())
    write_table(
        read_with_flags(path, "--encoding", "utf-8"), path, {"new": pa.repeat("v", len(cells))}
    )
    with path.open(newline="", encoding="utf-8") as stream:
        assert [row[:-1] for row in csv.reader(stream, delimiter=separator)] == rows


@QUICK_SETTINGS
@given(
    cents=st.lists(st.integers(-(10**11), 10**11), min_size=2, max_size=8),
    marks=st.sampled_from([".,", ",.", ", ", ".'"]),
)
def test_read_table_with_digit_grouping_parses_values(tmp_path_factory, cents, marks):
    cells = [f"{number / 100:,.2f}".translate(str.maketrans(".,", marks)) for number in cents]
    table = read_single_column(tmp_path_factory.mktemp("numbers"), cells)
    assert table.features["x"].tolist() == [number / 100 for number in cents]


@pytest.mark.parametrize("edge_row", ["-2,-3,p,", "unknown,,p,", "4,5,Total,a", "7,,,"])
def test_read_table_with_unusual_first_and_last_row_keeps_them(tmp_path, edge_row):
    rows = ["x,y,z,churn", edge_row, *(f"{i},{i},p,{'ab'[i % 2]}" for i in range(12)), edge_row]
    assert len(read_with_flags(save_file(tmp_path, "\n".join(rows))).y) == 14


def test_build_columns_with_ragged_rows_pads_across_chunks(monkeypatch):
    monkeypatch.setattr(sheet, "_CELLS_PER_CHUNK", 3)
    columns, numbers = sheet.build_columns(
        enumerate(map(list, ["ab", "c", "de", "fgh", "i"]), 2), 2
    )
    assert ["-".join(c.to_pylist()) for c in columns] == ["a-c-d-f-i", "b--e-g-", "---h-"]
    assert numbers.tolist() == [2, 3, 4, 5, 6]


def test_read_table_with_baltic_encoding_decodes_it(tmp_path):
    cities = ["Rīgas pilsēta", "Liepājas osta", "Cēsu novads", "Jēkabpils tirgus"]
    frame = FRAME.assign(city=cities * 40).rename(columns={"churn": "aizgājis"})
    path = save_file(tmp_path, frame.to_csv(index=False).encode("cp1257"))
    assert read_with_flags(path, target="aizgājis").features["city"][:4].tolist() == cities


def test_read_table_with_huge_cell_reads_it_whole(tmp_path):
    path = save_file(tmp_path, f"x,churn\n{'word ' * 2_100_000},a\nshort,b\n")
    assert len(read_with_flags(path).features["x"][0]) == 10_500_000


def test_read_table_with_text_only_survey_skips_question_row(tmp_path):
    rows = [f"{'agree' if i % 3 else 'never'},yes,{'xy'[i % 2]},{'ab'[i % 2]}" for i in range(30)]
    path = save_file(tmp_path, "\n".join(["q1,q2,q3,churn", "Happy?,Again?,Which?,Left?", *rows]))
    assert read_with_flags(path).labels.classes.tolist() == ["a", "b"]


@settings(QUICK_SETTINGS, max_examples=150)
@given(
    st.lists(st.lists(st.text("aé0 \\'\t\0", max_size=3), max_size=2), min_size=1, max_size=5),
    st.sampled_from(["", "A title\n\n", "\ufeff"]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["", "\n", "\n\n", "\r"]),
)
def test_read_csv_with_arrow_parser_matches_python_parser(rows, preamble, terminator, suffix):
    text = preamble + "\n".join(["x,y", "1,no", *map(",".join, rows)]) + suffix
    content, results = text.replace("\n", terminator).encode(), []
    for min_line_count in (0, len(content)):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(csv_reader, "_MIN_ARROW_LINES", min_line_count)
            result = csv_reader.read_csv(content, "y", ReadOptions(encoding="utf-8"))
        result.write(output := io.BytesIO(), sheet.SheetUpdate({}, None, "", [], 0))
        cells = [column.to_pylist() for column in result.columns]
        results.append((cells, result.row_numbers.tolist(), result.notes, output.getvalue()))
    assert results[0] == results[1]
    output_rows = csv.reader(io.StringIO(output.getvalue().decode(), newline=""))
    assert list(output_rows)[-len(cells[0]) :] == list(map(list, zip(*cells, strict=True)))
