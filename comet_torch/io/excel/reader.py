"""Reading the sheet of an Excel workbook that holds the table."""

import io
import re
import warnings
from collections.abc import Iterator
from datetime import datetime, time
from itertools import islice
from typing import Any, BinaryIO
from zipfile import ZipFile

import pyarrow as pa
import pyarrow.compute as pc
from lxml import etree
from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import column_index_from_string
from openpyxl.xml.constants import SHARED_STRINGS

from comet_torch.io import column_names, sheet
from comet_torch.io.column_names import NoSuchColumnError, find_columns
from comet_torch.io.comet_columns import LABEL_COLUMN
from comet_torch.io.excel.labeling_aids import fingerprint_other_parts
from comet_torch.io.excel.package import WorkbookPackage
from comet_torch.io.excel.tables import TableLocation, find_excel_tables
from comet_torch.io.excel.worksheet import CellRange, decode_escapes
from comet_torch.io.excel.writer import ColumnValues, patch_workbook
from comet_torch.io.header_detection import N_HEAD_ROWS, TableStart, detect_header
from comet_torch.io.sheet import Sheet, SheetUpdate

_STRICT_NAMESPACE = b"http://purl.oclc.org/ooxml/"
_MERGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
# A formula with no value. One whose result is an empty string has the type "str".
_UNCOMPUTED_CELL = re.compile(
    rb'<c r="([A-Z]+)(\d+)"(?![^>]*t="str")[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>'
)
_MIN_ROW_COUNT_RATIO = 2  # A sheet with this many times the rows of any other holds the table.

type _Rows = Iterator[sheet.NumberedRow]


def read_workbook(content: bytes, target: str, sheet_name: str | None) -> Sheet:
    """Read the sheet called `sheet_name`, or else the one that has `target` or the most rows."""
    try:
        # openpyxl warns of the parts that it would drop on saving, but it never saves here.
        with warnings.catch_warnings(action="ignore"):
            worksheet, start = _find_worksheet(_load_worksheets(content), target, sheet_name)
            return _read_worksheet(ZipFile(io.BytesIO(content)), worksheet, start, target)
    except ValueError, MemoryError:
        raise
    except Exception as error:  # A damaged workbook makes openpyxl raise errors of any type.
        raise ValueError(
            "it is not an xlsx workbook, or is damaged or protected by a password; save it again "
            "as an Excel Workbook (.xlsx) with no password"
        ) from error


class _EscapePreservingReader(ExcelReader):
    """openpyxl's reader, changed so that a literal `_x000D_` is not taken for an escape."""

    def read_strings(self) -> None:
        """Read the shared strings with their escapes. The base class drops every `x005F_`."""
        if (part := self.package.find(SHARED_STRINGS)) is not None:
            with self.archive.open(part.PartName.removeprefix("/")) as stream:
                for _, item in etree.iterparse(stream, tag="{*}si"):
                    self.shared_strings.append(Text.from_tree(item).content)
                    item.clear()


def _load_worksheets(content: bytes) -> list[Any]:
    """Return openpyxl's read-only worksheets, which have the stored results of formulas."""
    stream = io.BytesIO(content)
    reader = _EscapePreservingReader(stream, read_only=True, data_only=True, keep_links=False)
    sheet.check_decompressed_size(len(content), sum(p.file_size for p in reader.archive.infolist()))
    if _STRICT_NAMESPACE in reader.archive.read("_rels/.rels"):
        problem = "it is a Strict Open XML Spreadsheet, which is not read"
        raise ValueError(f"{problem}; save it as an Excel Workbook (.xlsx)")
    reader.read()
    return reader.wb.worksheets


def _find_worksheet(
    worksheets: list[Any], target: str, sheet_name: str | None
) -> tuple[Any, TableStart]:
    """Return the worksheet whose header has `target`, or else the main one, and its header row."""
    if sheet_name is not None:
        titles = [worksheet.title for worksheet in worksheets]
        if not (worksheets := [worksheets[index] for index in find_columns(titles, sheet_name)]):
            raise ValueError(f"no sheet is called {sheet_name!r}; the sheets are {titles}")
    heads = {ws: list(islice(_iterate_rows(ws, {}), N_HEAD_ROWS)) for ws in worksheets}
    starts = {ws: start for ws, head in heads.items() if (start := detect_header(head, target))}
    if not starts:
        raise ValueError("it is empty")
    headers = {ws: heads[ws][start.index] for ws, start in starts.items()}

    def rank_sheet(ws: Any) -> tuple[bool, ...]:
        """Rank a previous run's sheet first, and a glossary, with `target` in its body, lower."""
        rows = heads[ws][: starts[ws].index + 1]
        *counts_above, name_count = (sum(bool(cell.strip()) for cell in row) for row in rows)
        has_target = bool(find_columns(headers[ws], target)) and name_count > 1
        is_output = bool(find_columns(headers[ws], LABEL_COLUMN))
        is_top = all(count < name_count for count in counts_above)
        return has_target, is_output, has_target and is_top, ws.sheet_state == "visible"

    best_rank = max(map(rank_sheet, starts))
    tied = [ws for ws in starts if rank_sheet(ws) == best_rank]
    titles = [ws.title for ws in tied]
    if len(tied) > 1 and best_rank[0]:
        raise ValueError(f"the sheets {titles} all have a column {target!r}; choose with --sheet")
    row_counts = {ws: sum(map(bool, heads[ws][starts[ws].index :])) for ws in tied}
    best, *others = sorted(tied, key=row_counts.__getitem__, reverse=True)
    if others and row_counts[best] < _MIN_ROW_COUNT_RATIO * row_counts[others[0]]:
        names = [name for ws in tied for name in headers[ws]]
        problem = column_names.create_missing_column_error(target, names)
        raise NoSuchColumnError(f"choose one of the sheets {titles} with --sheet, as {problem}")
    if not starts[best].has_header:
        raise ValueError(
            f"the header is missing on the sheet {best.title!r}: row {starts[best].index + 1} "
            "holds data; insert a row of column names above it"
        )
    return best, starts[best]


def _read_worksheet(archive: ZipFile, worksheet: Any, start: TableStart, target: str) -> Sheet:
    """Read the table that begins at `start` on `worksheet`."""
    package, header_row = WorkbookPackage(archive), start.index + 1
    part = package.get_sheet_parts()[worksheet.title]
    *title_rows, header = islice(_iterate_rows(worksheet, {}), header_row)
    # In an Excel table, trailing spaces distinguish the columns of classes that differ in case.
    header = [name.rstrip() if column_names.is_comet_column(name) else name for name in header]
    # Without the target, the first named column shows which cells belong to the table.
    first_named_index = next(index for index, name in enumerate(header) if name.strip())
    target_index = next(iter(find_columns(header, target)), first_named_index)
    xml, target_column = archive.read(part), target_index + 1
    merges = [CellRange.parse(reference.decode()) for reference in _MERGE.findall(xml)]
    # A merge across the target and other columns is a heading or a note, not a label.
    body_merges = (m for m in merges if m.top > header_row and m.right <= len(header))
    value_merges = [m for m in body_merges if m.left == m.right or target_column not in m.columns]
    totals: dict[int, list[str]] = {
        table.totals_row: []
        for table in find_excel_tables(package, part)
        if table.totals_row and table.cells.top == header_row
        if target_column in table.cells.columns
    }
    label_values: dict[str, Any] = {}
    rows = enumerate(_iterate_rows(worksheet, label_values, target_index), 1)
    body = _fill_merges(islice(rows, header_row, None), value_merges)
    columns, row_numbers = sheet.build_columns(_extract_totals(body, totals), len(header))
    header += [""] * (len(columns) - len(header))
    filled = {i for i, cells in enumerate(columns, 1) if pc.any(pc.not_equal(cells, "")).as_py()}
    filled |= {i for row in [header, *totals.values()] for i, cell in enumerate(row, 1) if cell}
    location = TableLocation(
        title=worksheet.title,
        part=part,
        header=header,
        header_row=header_row,
        target_column=target_column,
        last_column=_find_last_column(header, columns, target_column),
        filled_columns=filled,
        merges=merges,
    )

    def write(stream: BinaryIO, update: SheetUpdate) -> None:
        values: dict[str, ColumnValues] = {}
        split_merges: list[CellRange] = []
        for name, column in update.columns.items():
            cells = dict(zip(row_numbers.tolist(), column.to_pylist(), strict=True))
            if name == update.target and find_columns(header, name):
                old = zip(row_numbers.tolist(), columns[target_index].to_pylist(), strict=True)
                changed = {number for number, cell in old if cells[number] != cell}
                # A new label undoes its merge, so all rows of that merge are written.
                target_merges = (merge for merge in value_merges if merge.left == target_column)
                split_merges = [m for m in target_merges if changed.intersection(m.rows)]
                changed.update(*(merge.rows for merge in split_merges))
                cells = {number: cell for number, cell in cells.items() if number in changed}
            else:
                cells[header_row] = name
            values[name] = {
                number: label_values.get(cell, cell) if isinstance(cell, str) else cell
                for number, cell in cells.items()
                if number <= update.last_row_number  # Below are the user's totals and notes.
            }
        try:
            patch_workbook(WorkbookPackage(archive), stream, location, values, update, split_merges)
        except (SyntaxError, LookupError) as error:  # lxml raises the first for damaged XML.
            raise ValueError(
                f"the columns cannot be added to the sheet {worksheet.title!r} ({error}); save "
                "the workbook again in a spreadsheet program, or save the sheet as CSV"
            ) from error

    notes = start.describe(f"row {header_row} of the sheet {worksheet.title!r}", header)
    return Sheet(
        header,
        columns,
        row_numbers,
        write,
        decimal=None,
        non_table_content=(title_rows, totals, fingerprint_other_parts(package, part)),
        notes=notes + [f"Row {row} is a row of totals, and gets no label." for row in totals],
        uncomputed_rows=_find_uncomputed_rows(xml),
    )


def _find_uncomputed_rows(xml: bytes) -> dict[int, list[int]]:
    """Return, by column index, the rows whose formulas have no saved result."""
    rows: dict[int, list[int]] = {}
    for letters, number in _UNCOMPUTED_CELL.findall(xml) if b"<f" in xml else []:
        rows.setdefault(column_index_from_string(letters.decode()) - 1, []).append(int(number))
    return rows


def _extract_totals(rows: _Rows, totals: dict[int, list[str]]) -> _Rows:
    """Yield the `rows` that are not empty, except those in `totals`, which are stored there."""
    for number, row in rows:
        if number in totals:
            totals[number] = row
        elif row:
            yield number, row


def _find_last_column(header: list[str], columns: list[pa.ChunkedArray], target_column: int) -> int:
    """Return the table's last column. Beyond a gap, only a named, mostly filled column counts."""
    last_column = target_column
    for index in range(target_column, len(columns)):
        is_named = bool(header[index].strip())
        is_filled = (columns[index].to_pandas() != "").mean() > 0.5
        if (is_named or is_filled) if index == last_column else (is_named and is_filled):
            last_column = index + 1
    return last_column


def _fill_merges(rows: _Rows, merges: list[CellRange]) -> _Rows:
    """Yield `rows` with the value of each merge's first cell copied to all of its cells."""
    pending = sorted(merges, key=lambda merge: -merge.top)
    active: list[tuple[CellRange, str]] = []
    for number, row in rows:
        while pending and pending[-1].top == number:
            merge = pending.pop()
            active.extend((merge, value) for value in row[merge.left - 1 : merge.left])
        active = [(merge, value) for merge, value in active if merge.bottom >= number]
        for (left, _, right, _), value in active:
            row += [""] * (right - len(row))
            row[left - 1 : right] = [value] * (right - left + 1)
        yield number, row


def _iterate_rows(
    worksheet: Any, label_values: dict[str, Any], target_index: int = -1
) -> Iterator[list[str]]:
    """Yield every row as text. The target's numbers and booleans go in `label_values`, by text."""
    worksheet.reset_dimensions()  # Some programs state the size of a sheet wrongly.
    for row in worksheet.iter_rows(values_only=True):
        cells = list(map(_format_value, row))
        if 0 <= target_index < len(row) and isinstance(row[target_index], int | float):
            label_values[cells[target_index]] = row[target_index]
        yield cells[: column_names.get_row_width(cells)]


def _format_value(value: object) -> str:
    """Return the text of a cell's value. A date at midnight has no time."""
    if isinstance(value, str):
        return decode_escapes(value)
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return sheet.format_stored_value(value)
