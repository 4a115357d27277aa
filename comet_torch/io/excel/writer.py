"""Adding columns to one sheet of a workbook, with all other parts copied byte for byte.

Saving through openpyxl would drop shapes, parts of charts and the stored result of every formula,
which the next run needs. So the cells are set in the sheet's XML (ECMA-376, part 1, section 18.3),
one row at a time.
"""

from collections import defaultdict
from typing import BinaryIO

from lxml import etree

from comet_torch.io.column_names import match_existing_columns, normalize_column_name
from comet_torch.io.comet_columns import REVIEW_COLUMN
from comet_torch.io.excel import labeling_aids, worksheet
from comet_torch.io.excel.column_insertion import ColumnInsertion, plan_insertion
from comet_torch.io.excel.formulas import SharedFormulas, WorkbookFormulas
from comet_torch.io.excel.package import Element, WorkbookPackage, remove_element, serialize
from comet_torch.io.excel.tables import ExcelTable, TableLocation, find_excel_tables
from comet_torch.io.excel.worksheet import FORMULA_TAG, CellRange, WorksheetRows, set_cell
from comet_torch.io.sheet import SheetUpdate

#: The values to write in one column, by row number.
type ColumnValues = dict[int, object]
#: The values to write, by column number.
type _SheetValues = dict[int, ColumnValues]


def patch_workbook(
    package: WorkbookPackage,
    stream: BinaryIO,
    location: TableLocation,
    columns: dict[str, ColumnValues],
    update: SheetUpdate,
    split_merges: list[CellRange],
) -> None:
    """Write a copy of `package` with `columns`, by name, in the table at `location`.

    The cells of `split_merges` are unmerged. `update` supplies the target, the classes and the last
    data row. If a formula's result might change, ValueError is raised and nothing is written.
    """
    # Decide the column number of each name.
    formulas, tables = WorkbookFormulas(package), find_excel_tables(package, location.part)
    existing = {name: i + 1 for name, i in match_existing_columns(location.header, columns).items()}
    new_names = [name for name in columns if name not in existing]
    arrays = formulas.get_array_ranges(location.title)
    _check_arrays(arrays, location.title, {c: columns[key] for key, c in existing.items()})
    insertion = plan_insertion(package, location, formulas, len(new_names), update.last_row_number)
    column_numbers = {name: insertion.shift_column(column) for name, column in existing.items()}
    column_numbers |= {name: column for column, name in enumerate(new_names, insertion.edge + 1)}
    values = defaultdict(dict, {column_numbers[name]: cells for name, cells in columns.items()})

    # Write the cells, and shift everything to their right.
    replaced = {c: name for name, c in existing.items() if location.header_row in columns[name]}
    headers = _update_table_columns(tables, location, insertion, new_names, replaced)
    for (column, row), name in headers.items():
        values[column][row] = name
    if insertion.count:
        insertion.shift_other_parts(package)
    header_rows = {location.header_row, *(row for _, row in headers)}
    with package.archive.open(location.part) as source:
        row_xml = _patch_rows(rows := WorksheetRows(source), values, header_rows, insertion)
    sheet, last_column = rows.root, insertion.edge + len(new_names)
    for merge in sheet.findall("{*}mergeCells/{*}mergeCell"):
        if CellRange.parse(merge.get("ref")) in split_merges:
            remove_element(merge)
    for dimension in sheet.findall("{*}dimension"):  # It is optional, and now out of date.
        sheet.remove(dimension)
    if insertion.count:
        insertion.shift_tree(sheet, is_local=True)
    if new_names:
        worksheet.show_columns(sheet, insertion.edge + 1, last_column)
    if formulas.last_rows and (insertion.count or any(columns[name] for name in existing)):
        package.request_recalculation()

    # Extend the Excel table or the filter over the new columns, and add the labeling aids.
    first_column = next(column for column, name in enumerate(location.header, 1) if name.strip())
    cells = CellRange(first_column, location.header_row, last_column, update.last_row_number)
    if data_table := location.find_data_table(tables):
        data_table.root.set("ref", str(data_table.cells._replace(right=last_column)))
        labeling_aids.widen_filters(data_table.root, location, last_column)
    elif not any(cells.overlaps(table.cells) for table in tables):  # Excel allows no filter there.
        labeling_aids.add_sheet_filter(package, sheet, location, cells)
    body = cells._replace(top=cells.top + 1)
    if update.classes and update.target:
        target_column = column_numbers.get(update.target, location.target_column)
        target_cells = body._replace(left=target_column, right=target_column)
        labeling_aids.add_drop_down(package, sheet, target_cells, update.classes)
    style_parts = package.find_related_parts(package.workbook_part, "styles")
    if style_parts and (review_column := column_numbers.get(REVIEW_COLUMN)):
        labeling_aids.add_highlight(sheet, package.get_tree(style_parts[0]), body, review_column)

    # The rows were serialized one at a time, so they replace a placeholder.
    sheet.find("{*}sheetData").append(etree.Comment("rows"))
    package.replace_part(location.part, serialize(sheet).replace(b"<!--rows-->", row_xml, 1))
    package.save(stream)


def _check_arrays(arrays: list[CellRange], title: str, values: _SheetValues) -> None:
    """Raise ValueError if `values` replace only some of the cells of an array formula's range."""
    for array in arrays:
        columns = values.keys() & array.columns
        written = [(c, row) for c in sorted(columns) for row in array.rows if row in values[c]]
        if 0 < len(written) < len(array.columns) * len(array.rows):
            raise ValueError(
                f"{CellRange(*written[0], *written[0])} on the sheet {title!r} cannot be written, "
                f"as one array formula fills {array}; copy those cells and paste them as values"
            )


def _update_table_columns(
    tables: list[ExcelTable],
    location: TableLocation,
    insertion: ColumnInsertion,
    new_names: list[str],
    replaced: dict[int, str],
) -> dict[tuple[int, int], str]:
    """Add the new columns to the Excel `tables`, and return their header cells by column and row.

    `replaced` has the names of the existing columns that are rewritten whole, by column number.
    """
    data_table, headers = location.find_data_table(tables), dict[tuple[int, int], str]()
    for table in tables:
        names = {}
        for column, name in replaced.items():
            if table.cells.top == location.header_row and column in table.cells.columns:
                table.remove_column_formula(column)
                # Formulas refer to the column by the table's spelling, so the header keeps that.
                spelling = table.column_names[column]
                if normalize_column_name(spelling) != normalize_column_name(name):
                    spelling = location.header[column - 1]
                names[insertion.shift_column(column)] = spelling
        if table is data_table:
            names |= table.add_columns(insertion.edge, new_names)
        elif table.cells.spans(insertion.edge) and insertion.count:
            names |= table.add_blank_columns(insertion.edge, insertion.count)
        if table.has_header:
            headers |= {(column, table.cells.top): name for column, name in names.items()}
    return headers


def _patch_rows(
    rows: WorksheetRows, values: _SheetValues, header_rows: set[int], insertion: ColumnInsertion
) -> bytes:
    """Return the XML of `rows` after `insertion`, with `values` set by column number."""
    shared, row_xmls = SharedFormulas(), []
    for row in rows:
        row_number = int(row.get("r"))
        row.attrib.pop("spans", None)
        for formula in row.iter(FORMULA_TAG):
            if formula.get("t") == "shared":
                if formula.text and (insertion.count or _is_overwritten(formula, values)):
                    shared.register(formula)
                shared.unshare(formula)
        if insertion.count:
            insertion.shift_row(row)
        for column, cells in values.items():
            if row_number in cells:
                set_cell(row, column, cells[row_number], inherit_style=row_number in header_rows)
        row_xmls.append(etree.tostring(row, encoding="utf-8", with_tail=False))
    return b"".join(row_xmls)


def _is_overwritten(formula: Element, values: _SheetValues) -> bool:
    """Return whether `values` replace any of the cells that share `formula`."""
    cells = CellRange.parse(formula.get("ref", formula.getparent().get("r")))
    return any(not values[c].keys().isdisjoint(cells.rows) for c in cells.columns if c in values)
