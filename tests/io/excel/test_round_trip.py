"""What is read from a workbook, and what is preserved in its output."""

import re
from datetime import timedelta
from zipfile import ZIP_DEFLATED, ZipFile

import openpyxl
import pyarrow as pa
import pytest
from openpyxl.chart import BarChart, Reference
from openpyxl.comments import Comment
from openpyxl.styles import Font
from openpyxl.workbook.defined_name import DefinedName
from openpyxl.worksheet.table import Table
from openpyxl.xml.constants import ARC_CONTENT_TYPES, SHARED_STRINGS, SHEET_MAIN_NS
from pandas.testing import assert_frame_equal

from tests.sample_files import make_customers, read_with_flags, write_table

DATA_PART = "xl/worksheets/sheet2.xml"


def read_parts(path):
    with ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def edit_sheet_xml(path, pattern, replacement):
    content = read_parts(path)
    content[DATA_PART], n_edits = re.subn(pattern, replacement, content[DATA_PART])
    assert n_edits
    with ZipFile(path, "w") as archive:
        for name, data in content.items():
            archive.writestr(name, data)


@pytest.fixture
def workbook(tmp_path):
    """A sheet with a chart, then a titled Excel table with a formula and its stored result."""
    book = openpyxl.Workbook()
    book.active.append(["Churn"])
    data = book.create_sheet("Data")
    for row in [["Report"], [], ["x", "twice", "churn"], [1.234, "=A4*2", 0], [5, 10, 1], [6, 12]]:
        data.append(row)
    data["C3"].font = Font(bold=True)
    data.add_table(Table(displayName="Cases", ref="A3:C6"))
    chart = BarChart()
    chart.add_data(Reference(data, 1, 4, 1, 6))
    book.active.add_chart(chart)
    path = tmp_path / "book.xlsx"
    book.save(path)
    edit_sheet_xml(path, rb"</f><v ?(/>|></v>)", b"</f><v>2.468</v>")
    return path


def test_read_table_with_workbook_equals_csv(tmp_path):
    frame = make_customers()[0]
    frame.to_csv(tmp_path / "table.csv", index=False)
    frame.to_excel(tmp_path / "table.xlsx", index=False, startrow=2, startcol=1)
    assert_frame_equal(
        *(read_with_flags(tmp_path / name).features for name in ["table.csv", "table.xlsx"])
    )


def test_write_keeps_sheets_formulas_and_styles(workbook, tmp_path):
    table, output = read_with_flags(workbook), tmp_path / "out.xlsx"
    labels = table.raw.cast_to_target_type(["0", "1", "1"])
    write_table(table, output, {"new": labels, "text": pa.array(["=1+1", "<b>&", None])})
    old, new = read_parts(workbook), read_parts(output)
    assert {name for name in old if old[name] != new[name]} == {DATA_PART, "xl/tables/table1.xml"}
    data = openpyxl.load_workbook(output)["Data"]
    assert list(data.values)[2:] == [
        ("x", "twice", "churn", "new", "text"),
        (1.234, "=A4*2", 0, 0, "=1+1"),
        (5, 10, 1, 1, "<b>&"),
        (6, 12, None, 1, None),
    ]
    assert data["E4"].data_type == "s"
    assert data["D3"].font.bold
    assert data.tables["Cases"].ref == data.tables["Cases"].autoFilter.ref == "A3:E6"
    assert data.tables["Cases"].column_names[3:] == ["new", "text"]
    assert read_with_flags(output).features["twice"].tolist() == [2.468, 10, 12]


def test_write_with_existing_columns_replaces_them_in_place(workbook, tmp_path):
    first, second = tmp_path / "first.xlsx", tmp_path / "second.xlsx"
    write_table(read_with_flags(workbook), first, {"new": pa.array(["a", "b", "c"])})
    write_table(read_with_flags(first), second, {"new": pa.array(["d", None, "f"])})
    data = openpyxl.load_workbook(second)["Data"]
    assert [row[3:] for row in data.values][2:] == [("new",), ("d",), (None,), ("f",)]


def test_write_with_uncomputed_formula_beside_table_moves_it(workbook, tmp_path):
    edit_sheet_xml(workbook, rb'(<c r="C5".*?</c>)', rb'\1<c r="D5"><f>A5</f></c>')
    write_table(
        read_with_flags(workbook), tmp_path / "out.xlsx", {"new": pa.array(["a", "b", "c"])}
    )
    data = openpyxl.load_workbook(tmp_path / "out.xlsx")["Data"]
    assert (data["D5"].value, data["E5"].value) == ("b", "=A5")


def test_write_with_cells_lacking_references_adds_columns(workbook, tmp_path):
    edit_sheet_xml(workbook, rb'<c r="\w+"', b"<c")
    write_table(
        read_with_flags(workbook), tmp_path / "out.xlsx", {"new": pa.array(["a", "b", "c"])}
    )
    assert read_with_flags(tmp_path / "out.xlsx").features["new"].tolist() == ["a", "b", "c"]


def test_read_table_with_target_on_two_sheets_requires_option(workbook):
    book = openpyxl.load_workbook(workbook)
    book.copy_worksheet(book["Data"])["A5"] = 7
    book.save(workbook)
    with pytest.raises(ValueError, match="--sheet"):
        read_with_flags(workbook)
    assert read_with_flags(workbook, "--sheet", "data copy").features["x"][1] == 7


ADDED_COLUMNS = {name: pa.array(["a", "b", "c"]) for name in ("new", "newer")}


def edit_workbook(path, modify):
    book = openpyxl.load_workbook(path)
    modify(book, book["Data"])
    book.save(path)


def write_and_load(path):
    write_table(read_with_flags(path), path.with_name("out.xlsx"), ADDED_COLUMNS)
    return openpyxl.load_workbook(path.with_name("out.xlsx"))


def test_write_with_content_beside_table_shifts_it_and_references(workbook):
    def modify(book, data):
        data["E4"], data["E5"], data["F4"] = 7, "=SUM(A4:A6)+$E$4", "A note"
        data["B5"], book["Sheet"]["B1"] = '=E4&"E4"', "=Data!E4+E4"
        data["E4"].comment = Comment("Why", "")
        data.merge_cells("F4:G6")
        data.add_chart(BarChart(), "E9")
        book.defined_names["rate"] = DefinedName("rate", attr_text="'Data'!$E$4")

    edit_workbook(workbook, modify)
    book = write_and_load(workbook)
    data = book["Data"]
    assert [cell.value for cell in data[3]][:6] == ["x", "twice", "churn", "new", "newer", None]
    assert data.tables["Cases"].ref == data.tables["Cases"].autoFilter.ref == "A3:E6"
    assert (data["G4"].value, data["G5"].value, data["H4"].value) == (
        7,
        "=SUM(A4:A6)+$G$4",
        "A note",
    )
    assert (data["B5"].value, book["Sheet"]["B1"].value) == ('=G4&"E4"', "=Data!G4+E4")
    assert book.defined_names["rate"].value == "'Data'!$G$4"
    assert data["G4"].comment.text == "Why"
    assert list(map(str, data.merged_cells)) == ["H4:I6"]
    assert b"col>6<" in read_parts(workbook.with_name("out.xlsx"))["xl/drawings/drawing2.xml"]


def test_write_with_shared_formula_shifts_each_cell(workbook):
    shared = rb'\1<c r="E4"><f t="shared" si="0" ref="E4:F4">C4</f></c>'
    shared += b'<c r="F4"><f t="shared" si="0"/></c>'
    edit_sheet_xml(workbook, rb'(<c r="C4".*?</c>)', shared)
    assert [cell.value for cell in write_and_load(workbook)["Data"][4][6:]] == ["=C4", "=F4"]


def test_write_with_hidden_columns_shows_new_ones_and_widens_filter(workbook):
    def modify(book, data):
        del data.tables["Cases"]
        data.auto_filter.ref = "A3:C6"
        data.column_dimensions.group("D", "XFD", hidden=True)

    edit_workbook(workbook, modify)
    data = write_and_load(workbook)["Data"]
    assert data.auto_filter.ref == "A3:E6"
    assert [(c.min, c.max, c.hidden) for c in data.column_dimensions.values()] == [
        (4, 5, False),
        (6, 16384, True),
    ]


def test_read_table_with_merges_fills_values_and_skips_merged_note(tmp_path):
    book = openpyxl.Workbook()
    for row in [
        ["team", "x", "y", "churn"],
        ["n", 1, 1, "a"],
        [None, 2, 2],
        ["s", 3, 3, "b"],
        ["By us"],
    ]:
        book.active.append(row)
    for cells in ["A2:A3", "D2:D3", "A5:D5"]:
        book.active.merge_cells(cells)
    book.save(tmp_path / "t.xlsx")
    table = read_with_flags(tmp_path / "t.xlsx")
    assert (table.features["team"].tolist(), table.y.tolist()) == (["n", "n", "s"], ["a", "a", "b"])


def test_read_table_with_durations_returns_seconds(workbook):
    def modify(book, data):
        data["A4"], data["A5"], data["A6"] = (timedelta(hours=h) for h in (0.5, 26, 72))

    edit_workbook(workbook, modify)
    assert read_with_flags(workbook).features["x"].tolist() == [1800, 93600, 259200]


def test_read_table_with_glossary_sheet_selects_data_sheet(workbook):
    def modify(book, data):
        for row in [["Column", "Meaning"], ["x", "a score"], ["churn", "whether they left"]]:
            book["Sheet"].append(row)

    edit_workbook(workbook, modify)
    assert len(read_with_flags(workbook).y) == 3


def test_read_table_with_oversized_or_strict_workbook_raises(workbook):
    with ZipFile(workbook, "a", ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", bytes(101_000_000))
    with pytest.raises(ValueError, match="decompresses to more than"):
        read_with_flags(workbook)
    with ZipFile(workbook, "w") as archive:
        archive.writestr("_rels/.rels", "http://purl.oclc.org/ooxml/officeDocument/relationships")
    with pytest.raises(ValueError, match=r"Strict Open XML.*save it as"):
        read_with_flags(workbook)


@pytest.mark.parametrize("is_shared", [False, True])
def test_read_table_with_escaped_characters_decodes_them_once(workbook, tmp_path, is_shared):
    escaped = b"<t>a_x000D_\nb _x005F_x000D_ _xD83D__xDE00_</t>"
    cell = b't="s"><v>0</v>' if is_shared else b't="inlineStr"><is>' + escaped + b"</is>"
    edit_sheet_xml(workbook, rb'<c r="A5".*?</c>', b'<c r="A5" ' + cell + b"</c>")
    if is_shared:
        use_shared_string(workbook, escaped)
    table, output = read_with_flags(workbook, "--kind", "x=text"), tmp_path / "out.xlsx"
    write_table(table, output, {"new": pa.array(["_x000D_", "c\r\nd", "e"])})
    features = read_with_flags(output, "--kind", "x=text").features
    assert features["x"][1] == table.features["x"][1] == "a\r\nb _x000D_ \U0001f600"
    assert features["new"].tolist() == ["_x000D_", "c\r\nd", "e"]


def use_shared_string(path, text_element):
    """Add the table of shared strings, in which Excel saves text."""
    content = read_parts(path)
    table = b'<sst xmlns="%s"><si>%s</si></sst>' % (SHEET_MAIN_NS.encode(), text_element)
    entry = f'<Override PartName="/xl/strings.xml" ContentType="{SHARED_STRINGS}"/>'.encode()
    content["xl/strings.xml"] = table
    content[ARC_CONTENT_TYPES] = content[ARC_CONTENT_TYPES].replace(b"<Over", entry + b"<Over", 1)
    with ZipFile(path, "w") as archive:
        for name, data in content.items():
            archive.writestr(name, data)
