"""Small workbooks, and helpers for labeling, editing and inspecting them."""

import re
from zipfile import ZipFile

import openpyxl
import pyarrow as pa
from lxml import etree
from openpyxl.workbook.defined_name import DefinedName
from openpyxl.worksheet.table import Table

from comet_torch.io.input_table import read_table
from comet_torch.io.options import ReadOptions

DATA_PART = "xl/worksheets/sheet1.xml"
ROWS = [["x", "z", "y"], [1, 10, "no"], [2, 20, "yes"], [3, 30], [4, 40]]
#: Cells beside the table, where the new columns are to go.
ADJACENT_CELLS = {"E2": 100, "E3": 200, "E4": 300}
ADDED_COLUMNS = {"comet_label": ["no", "yes", "no", "yes"], "comet_confidence": [1, 1, 0.6, 0.7]}


def save_workbook(
    path, cells=(), *, other_cells=(), names=(), table=False, modify=None, title="Data"
):
    """Save the data in A1:C5 with `cells`, and a sheet called Other with `other_cells`."""
    book = openpyxl.Workbook()
    data = book.active
    data.title = title
    for row in ROWS:
        data.append(row)
    for sheet, values in [(data, cells), (book.create_sheet("Other"), other_cells)]:
        for cell, value in dict(values).items():
            sheet[cell] = value
    for name, text in dict(names).items():
        book.defined_names[name] = DefinedName(name, attr_text=text)
    if table:
        data.add_table(Table(displayName="Cases", ref="A1:C5" if table is True else table))
    if modify:
        modify(data)
    book.save(path)
    return path


def read_workbook_table(path, **options):
    """Read the workbook with the target `y`."""
    return read_table(path, "y", ReadOptions(**options))


def write_labeled_copy(path, added=ADDED_COLUMNS, labels=(), classes=("no", "yes")):
    """Write a copy with the `added` columns and with `labels` in the target. Return its path."""
    output = path.with_stem(f"{path.stem}.labeled")
    table = read_workbook_table(path).with_labels(dict(labels))
    with output.open("wb") as stream:
        table.write(stream, {name: pa.array(cells) for name, cells in added.items()}, classes)
    return output


def load_data_sheet(path):
    """Return the first sheet, as openpyxl loads it."""
    return openpyxl.load_workbook(path).worksheets[0]


def read_parts(path):
    """Return the text of each part by name."""
    with ZipFile(path) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def find_elements(path, part, tag):
    """Return the elements called `tag` in `part`."""
    return list(etree.fromstring(read_parts(path)[part].encode()).iter(f"{{*}}{tag}"))


def save_parts(path, content):
    with ZipFile(path, "w") as archive:
        for name, text in content.items():
            archive.writestr(name, text)


def edit_part(path, part, pattern, replacement):
    """Replace `pattern`, which must occur, in the XML of `part`."""
    content = read_parts(path)
    content[part], n_edits = re.subn(pattern, replacement, content[part])
    assert n_edits
    save_parts(path, content)


def add_part(path, name, kind, text):
    """Add a part to the workbook itself, of a `kind` that openpyxl does not write."""
    kind = f"http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}"
    link = f'<Relationship Id="added" Type="{kind}" Target="{name}"/>'
    edit_part(path, "xl/_rels/workbook.xml.rels", "(?=</Relationships>)", link)
    entry = f'<Override PartName="/xl/{name}" ContentType="application/xml"/>'
    edit_part(path, "[Content_Types].xml", "(?=</Types>)", entry)
    save_parts(path, read_parts(path) | {f"xl/{name}": text})


def share_formula(path, column, formula, results):
    """Replace the formulas in rows 2 to 5 by a shared one, as Excel saves it when filled down."""
    for row, result in enumerate(results, 2):
        rest = f' ref="{column}2:{column}5">{formula}</f>' if row == 2 else "/>"
        cell = f'<c r="{column}{row}" t="str"><f t="shared" si="0"{rest}<v>{result}</v></c>'
        edit_part(path, DATA_PART, f'<c r="{column}{row}".*?</c>', cell)
    chain = "".join(f'<c r="{column}{row}" i="1"/>' for row in range(2, 6))
    namespace = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
    add_part(
        path, "calcChain.xml", "calcChain", f'<calcChain xmlns="{namespace}">{chain}</calcChain>'
    )


def save_with_formula_target(path):
    """Save a workbook whose target is a shared formula with stored results."""
    save_workbook(path, {f"C{row}": "=1" for row in range(2, 6)})
    formula = 'IF(SUM($A$2:INDEX(A2:A2,1))=1,"no",IF(A2=4,"yes",""))'
    share_formula(path, "C", formula, ["no", "", "", "yes"])
    return path


def add_extended_validation(path, cells, source, attributes=""):
    """Add a drop-down in an extension, as Excel saves one that reads another sheet."""
    extension = (
        '<extLst><ext uri="{CCE6A557-97BC-4b89-ADB6-D9C93CAAB3DF}" '
        'xmlns:x14="http://schemas.microsoft.com/office/spreadsheetml/2009/9/main">'
        '<x14:dataValidations count="1" '
        'xmlns:xm="http://schemas.microsoft.com/office/excel/2006/main">'
        f'<x14:dataValidation type="list" {attributes}><x14:formula1><xm:f>{source}</xm:f>'
        f"</x14:formula1><xm:sqref>{cells}</xm:sqref></x14:dataValidation>"
        "</x14:dataValidations></ext></extLst>"
    )
    edit_part(path, DATA_PART, "(?=</worksheet>)", extension)
    return path


def save_with_table_above(path):
    """Save a workbook with a wider Excel table above the data."""

    def modify(data):
        data.insert_rows(1, 3)
        for column, name in enumerate(["a", "b", "Column1", "d", "e"], 1):
            data.cell(1, column, name), data.cell(2, column, column)
        data["E5"], data["A2"] = "A note", "=SUM(Above[e])+SUM(B2:E2)"
        data.add_table(Table(displayName="Above", ref="A1:E2"))

    return save_workbook(path, modify=modify)
