"""The same table is found with its target, without it, in chunks, and in its output."""

import csv
import io

import openpyxl
import pyarrow as pa
import pytest

from comet_torch.io.formats import read_chunks
from comet_torch.io.input_table import build_table
from comet_torch.io.options import ReadOptions
from comet_torch.io.raw_table import read_raw_table
from comet_torch.io.sheet import SheetUpdate

ROW_COUNT = 24
OPENINGS = ["Hello, ", "", "Sorry, but, as I said, ", "Good morning, "]
TOPICS = ["the parcel is late", "my card was charged twice", "I cannot sign in at all"]
MESSAGES = [
    f"{OPENINGS[i % 4]}{TOPICS[i % 3]} since day {'abcdef'[i % 6] * (1 + i // 6)}"
    for i in range(ROW_COUNT)
]
NAMES = [f"{'ABCDEF'[i % 6]}{'aeio'[i // 6]}ley" for i in range(ROW_COUNT)]
TICKETS = [[str(100 + i), text, ["mail", "chat"][i % 2]] for i, text in enumerate(MESSAGES)]
PAYMENTS = [[f"2025-03-{i + 1:02}", f"SHOP REF {i * 37}", f"{i * 3}.50"] for i in range(ROW_COUNT)]
PAYMENT_NAMES = ["Date", "Description", "Amount"]
ACCOUNT = [["Account", "Everyday 0000"], ["Closing balance", "120.50"]]
NUMBERS = [[name, str(i * 7), str(i * 11), str(i * 13)] for i, name in enumerate(NAMES)]

# By name: the separator, the rows above the header, the header and the data rows.
TABLES = {
    "commas in cells": (";", [], ["ticket", "message", "channel"], TICKETS),
    "commas in names": (";", [], ["no", "message, in full", "via, if known"], TICKETS),
    "bars": ("|", [], ["ticket", "message", "channel"], TICKETS),
    "decimal commas": (";", [], ["a", "b"], [[f"{i},5", f"{i},25"] for i in range(ROW_COUNT)]),
    "preamble": (",", [*ACCOUNT, []], PAYMENT_NAMES, PAYMENTS),
    "adjacent preamble": (",", ACCOUNT, PAYMENT_NAMES, PAYMENTS),
    "padded preamble": (";", [[*row, ""] for row in ACCOUNT], PAYMENT_NAMES, PAYMENTS),
    "preamble as wide as the table": (
        ",",
        [["Account", "Currency", "Balance"], ["12345", "EUR", "100.00"], []],
        PAYMENT_NAMES,
        PAYMENTS,
    ),
    "preamble above two columns": (
        ",",
        [*ACCOUNT, []],
        PAYMENT_NAMES[:2],
        [r[:2] for r in PAYMENTS],
    ),
    "key-value pairs above two columns": (
        ",",
        ACCOUNT,
        PAYMENT_NAMES[:2],
        [r[:2] for r in PAYMENTS],
    ),
    "preamble wider than the table": (
        ",",
        [
            ["Account", "Name", "Currency", "Balance", "Type"],
            ["123", "Ann", "EUR", "5.00", "Giro"],
            [],
        ],
        PAYMENT_NAMES,
        PAYMENTS,
    ),
    "a sentence as a name": (
        ",",
        [],
        ["Name", "Tell us what went wrong today"],
        [[*pair] for pair in zip(NAMES, MESSAGES, strict=True)],
    ),
    "preamble that names the target": (",", [["y", "groceries"], []], PAYMENT_NAMES, PAYMENTS),
    "preamble longer than the table": (
        ",",
        [[name, f"value {name}"] for name in NAMES],
        PAYMENT_NAMES,
        PAYMENTS[:6],
    ),
    "title": (",", [["Messages, by name"]], ["name", "city"], [[n, n[::-1]] for n in NAMES]),
    "group names": (",", [["", "Purchase", ""]], PAYMENT_NAMES, PAYMENTS),
    "unnamed index": (
        ",",
        [],
        ["", "message"],
        [[*pair] for pair in zip(NAMES, MESSAGES, strict=True)],
    ),
    "years as names": (",", [], ["country", "2021", "2022", "2023"], NUMBERS),
    "indices as names": (",", [], ["0", "1", "2", "3"], NUMBERS),
    "questions as names": (
        ",",
        [],
        ["Timestamp", "Tell us what went wrong today"],
        [[p[0], m] for p, m in zip(PAYMENTS, MESSAGES, strict=True)],
    ),
    "one column": (",", [], ["message"], [[text] for text in MESSAGES]),
    "a cell that equals the target": (
        ",",
        [],
        ["name", "ok"],
        [[n, "y" if n == NAMES[9] else "n"] for n in NAMES],
    ),
    "Cochrane": (
        ",",
        [],
        ["CENTRAL ID", "Author(s)", "Title", "Keywords"],
        [
            [f"CN-{i:08}", "Li, A; Wu, B; Ito, C", m, "Adult; Child; Humans; Risk"]
            for i, m in enumerate(MESSAGES)
        ],
    ),
}


def save_rows(path, rows, separator=","):
    if path.suffix == ".xlsx":
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        workbook.save(path)
    else:
        with path.open("w", newline="") as stream:
            csv.writer(stream, delimiter=separator).writerows(rows)
    return path


def read_grid(path, column_count, target="y"):
    """Return the header and the data rows, in the first `column_count` columns."""
    cells = read_raw_table(path, target, ReadOptions(), allow_new_target=True)
    columns = [cells.get_column(index).to_pylist() for index in range(column_count)]
    return [cells.sheet.header[:column_count], *map(list, zip(*columns, strict=True))]


def write_output(path):
    table = build_table(read_raw_table(path, "y", ReadOptions(), allow_new_target=True))
    output = path.with_stem("output")
    with output.open("wb") as stream:
        table.with_labels({0: "a", 1: "b"}).write(
            stream, {"comet_label": pa.repeat("a", len(table.y))}
        )
    return output


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@pytest.mark.parametrize("name", TABLES)
def test_read_raw_table_with_or_without_target_finds_same_table(tmp_path, name, suffix):
    separator, preamble, header, rows = TABLES[name]
    path = save_rows(tmp_path / f"new{suffix}", [*preamble, header, *rows], separator)
    labeled_rows = [*preamble, [*header, "y"], *([*row, ""] for row in rows)]
    labeled_path = save_rows(tmp_path / f"existing{suffix}", labeled_rows, separator)
    for source in (path, labeled_path, write_output(path)):
        assert read_grid(source, len(header)) == [header, *rows]
    (chunk,) = read_chunks(path, "absent", ReadOptions(), 1000)
    assert chunk.header == header


@pytest.mark.parametrize(
    ("file_name", "lines"),
    [
        ("t.txt", MESSAGES),
        ("t.csv", MESSAGES),
        ("t.tsv", MESSAGES),
        ("t.txt", ["Thanks", *MESSAGES]),
        ("t.txt", ["Hello, thanks", *MESSAGES]),
        ("t.txt", [f"Hello, {name} has not been paid" for name in NAMES]),
        ("t.txt", NAMES),
        ("t.txt", ["Articles other than panels, boards, tiles", *MESSAGES]),
        ("t.txt", [*MESSAGES[:5], "y", *MESSAGES[5:]]),
        ("t.txt", ['"Great, I said', *MESSAGES, 'it is 5"', " indented; twice"]),
        ("t.csv", [*MESSAGES, '"Great" is not the word']),
    ],
)
def test_read_raw_table_with_one_text_per_line_keeps_every_line(tmp_path, file_name, lines):
    (path := tmp_path / file_name).write_text("\n".join(lines) + "\n")
    for source in (path, write_output(path)):
        assert read_grid(source, 1) == [["text"], *([line] for line in lines)]


@pytest.mark.parametrize("name", ["Comment", "job_title"])
def test_read_raw_table_with_named_list_of_lines_finds_header(tmp_path, name):
    (path := tmp_path / "t.txt").write_text("\n".join([name, *MESSAGES]))
    assert read_grid(path, 1) == [[name], *([line] for line in MESSAGES)]


@pytest.mark.parametrize(("separator", "rows"), [(",", PAYMENTS), (";", TICKETS), ("\t", PAYMENTS)])
def test_read_raw_table_without_header_generates_names(tmp_path, separator, rows):
    path = save_rows(tmp_path / "t.csv", rows, separator)
    for source in (path, write_output(path)):
        assert read_grid(source, 3) == [["column_1", "column_2", "column_3"], *rows]
    assert "has no header" in read_raw_table(path, "column_3", ReadOptions()).sheet.notes[0]
    with pytest.raises(ValueError, match=r"header is missing; insert.*column_3"):
        read_raw_table(path, "y", ReadOptions())


def test_read_raw_table_with_target_name_in_first_data_row_raises(tmp_path):
    rows = [[*PAYMENTS[0], "y"], *PAYMENTS[1:]]
    with pytest.raises(ValueError, match="header is missing"):
        read_raw_table(save_rows(tmp_path / "t.csv", rows), "y", ReadOptions())
    assert read_grid(tmp_path / "t.csv", 3)[1:] == PAYMENTS


def test_read_raw_table_without_header_in_workbook_raises(tmp_path):
    with pytest.raises(ValueError, match=r"header is missing.*row 1 holds data; insert"):
        read_grid(save_rows(tmp_path / "t.xlsx", PAYMENTS), 3)


def test_read_raw_table_with_unquoted_separators_and_new_target_raises(tmp_path):
    (path := tmp_path / "t.csv").write_text("\n".join(["id,text,via", *map(",".join, TICKETS)]))
    with pytest.raises(ValueError, match="line 2 has 4 cells but the header has 3"):
        read_grid(path, 3)


def test_read_raw_table_with_ragged_rows_and_new_target_fills_them(tmp_path):
    rows = [[name, name[::-1], name.upper()][: 2 + i % 2] for i, name in enumerate(NAMES)]
    header = ["first name", "last name", "nick name"]
    expected = [header, *([*row, ""][:3] for row in rows)]
    assert read_grid(save_rows(tmp_path / "t.csv", [header, *rows]), 3) == expected


def test_read_raw_table_with_new_target_selects_main_sheet_or_asks(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me"])
    workbook.active.append(["These are the payments of March"])
    for row in [PAYMENT_NAMES, *PAYMENTS]:
        (workbook["Data"] if "Data" in workbook else workbook.create_sheet("Data")).append(row)
    workbook.save(path := tmp_path / "t.xlsx")
    assert read_grid(path, 3) == [PAYMENT_NAMES, *PAYMENTS]
    workbook.copy_worksheet(workbook["Data"])["A1"] = "Day"
    workbook.save(path)
    with pytest.raises(ValueError, match="'Data Copy'] with --sheet"):
        read_grid(path, 3)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("titles", [['"Big" data', "Plain"], ['"Never closed', 'A disk of 5"']])
def test_read_raw_table_with_web_of_science_export_keeps_stray_quotes(tmp_path, encoding, titles):
    header = ["PT", "AU", "BA", "TI", "PY", "OA"]
    rows = [["J", "Li, A; Wu, B; Ito, C", "", text, "2020", ""] for text in MESSAGES * 7 + titles]
    lines = ["\t".join(header), *("\t".join(row) + "\t" for row in rows)]
    (path := tmp_path / "savedrecs.txt").write_bytes("\r\n".join(lines).encode(encoding))
    for source in (path, write_output(path)):
        assert read_grid(source, len(header)) == [header, *rows]
    (chunk,) = read_chunks(path, "TI", ReadOptions(), 1000)
    assert chunk.columns[3].to_pylist()[-2:] == titles


def test_read_raw_table_with_quoted_line_breaks_in_tsv_keeps_cells(tmp_path):
    rows = [["a", "b", "c"], *([n, f'"{n}"\nsaid', "x\ty"] for n in NAMES)]
    assert read_grid(save_rows(tmp_path / "t.tsv", rows, "\t"), 3) == rows


@pytest.mark.parametrize(
    "lines",
    [
        ['"ID","text","y"', '"1","a ""b""",""', '2,"c\nd",x', '3," e",""'],
        ["id, text, y", '1, "a, b", x', "2,  c, "],
        ['"Report", of 2024', "", "id,text,y", "1, a,x", '2,b "c" ,'],
        ["text", " indented", "plain"],
    ],
)
def test_write_with_quotes_or_spaces_keeps_source_text(tmp_path, lines):
    (path := tmp_path / "t.csv").write_text("\n".join(lines))
    header_index = 2 if "" in lines else 0
    expected = lines[:header_index] + [f"{line},new" for line in lines[header_index:]]
    whole = read_raw_table(path, "text", ReadOptions()).sheet
    for sheet in (whole, *read_chunks(path, "text", ReadOptions(), 1000)):
        added_columns = {"new": pa.repeat("new", len(sheet.row_numbers))}
        sheet.write(stream := io.BytesIO(), SheetUpdate(added_columns, None, "", [], 0))
        assert stream.getvalue().decode() == "\n".join(expected) + "\n"


def test_write_with_changed_label_keeps_other_cells_quoted(tmp_path):
    (path := tmp_path / "t.csv").write_text('"ID","y"\n"1",""\n"2","b"\n"3","c"\n')
    expected = '"ID","y",comet_label\n"1",a,a\n"2","b",a\n"3","c",a\n'
    assert write_output(path).read_text() == expected


SURVEY_NAMES = ["Respondent ID", "How was it?", "Tell us more", "Why?", "", "y"]


@pytest.mark.parametrize(
    ("first_rows", "expected_extra_count"),
    [
        ([["", "Response", "Open-Ended Response", "Price", "Staff", "Response"]], 0),
        ([["", "Response", "Open-Ended Response", "Price", "Staff", ""]], 0),
        ([["", "", "Open-Ended Response", "", "", ""]], 0),
        ([["", "Respuesta", "Respuesta abierta", "Price", "Staff", "Respuesta"]], 0),
        ([["ID", "Single choice", "Free text", "Checkbox", "Checkbox", "Dropdown"]], 0),
        (
            [
                ["Id", "Rate us", "Tell us more about it", "", "", "Topic"],
                ['{"ImportId":"QID1"}'] * 6,
            ],
            0,
        ),
        ([["99", "unrated", "Response", "", "", "spam"]], 1),
        ([["", "good", "I lost my id", "", "", "spam"]], 1),
    ],
)
def test_read_raw_table_with_survey_header_rows_skips_only_those(
    tmp_path, first_rows, expected_extra_count
):
    rows = [
        [
            str(100 + i),
            ["good", "bad"][i % 2],
            text,
            *[["Price", ""], ["", "Staff"]][i % 2],
            "ab"[i % 2],
        ]
        for i, text in enumerate(MESSAGES)
    ]
    path = save_rows(tmp_path / "t.csv", [SURVEY_NAMES, *first_rows, *rows])
    for target in ("y", "new target"):
        header, *data_rows = read_grid(path, len(SURVEY_NAMES), target)
        assert (header, len(data_rows)) == (SURVEY_NAMES, ROW_COUNT + expected_extra_count)


def test_read_raw_table_with_long_last_line_keeps_it_once_others_are_labeled(tmp_path):
    lines = [*NAMES, "Maria de la Cruz y Borbon"]
    rows = [["name", "y"], *([line, "a" if i < 20 else ""] for i, line in enumerate(lines))]
    assert len(read_grid(save_rows(tmp_path / "t.csv", rows), 1)) == len(rows)
