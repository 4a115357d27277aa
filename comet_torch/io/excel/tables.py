"""Excel tables, and the location of the user's data on a sheet.

An Excel table is a range that was named with Format as Table (ECMA-376, part 1, section 18.5).
Excel reports a workbook as corrupt unless each column of a table has the name in its header cell,
and no two of these names differ only in case.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from openpyxl.utils.escape import escape, unescape

from comet_torch.io.excel.package import Element, WorkbookPackage, add_child
from comet_torch.io.excel.worksheet import CellRange, protect_escapes, remove_control_characters

_MAX_NAME_LENGTH = 255  # [MS-XLSB], section 2.4, BrtBeginListCol
_COLUMN_SPECIFIER = re.compile(r"\[@?((?:'.|[^\[\]'#@])(?:'.|[^\[\]'])*)\]", re.DOTALL)


class ExcelTable:
    """A view of the XML of an Excel table. Its methods change `root` in place."""

    def __init__(self, root: Element) -> None:
        self.root = root
        self.name: str = self.root.get("displayName", "")
        self.has_header: bool = self.root.get("headerRowCount") != "0"
        #: If true, the columns must match those of a query, so none can be added.
        self.is_query: bool = self.root.get("tableType") == "queryTable"

    @property
    def cells(self) -> CellRange:
        """The table's range, with its header and totals."""
        return CellRange.parse(self.root.get("ref"))

    @property
    def totals_row(self) -> int | None:
        """The number of the row of totals, if there is one."""
        return self.cells.bottom if int(self.root.get("totalsRowCount", 0)) else None

    @property
    def _columns(self) -> list[Element]:
        """The table's column elements."""
        return self.root.findall("{*}tableColumns/{*}tableColumn")

    @property
    def column_names(self) -> dict[int, str]:
        """The names of the columns, by their numbers on the sheet."""
        return dict(enumerate((unescape(c.get("name")) for c in self._columns), self.cells.left))

    def resolve_columns(self, specifier: str) -> CellRange | None:
        """Return the columns that a `specifier` such as "[[#All],[x]:[y]]" names, if any."""
        escaped_names = _COLUMN_SPECIFIER.findall(specifier)
        names = {re.sub("'(.)", r"\1", name).casefold() for name in escaped_names}
        columns = [column for column, name in self.column_names.items() if name.casefold() in names]
        return self.cells._replace(left=min(columns), right=max(columns)) if columns else None

    def add_columns(self, after_column: int, names: Iterable[str]) -> dict[int, str]:
        """Add columns after the sheet's `after_column`, and return their header text by column.

        A name that the table already has gets trailing spaces, which are ignored on reading.
        """
        used_names = {name.casefold() for name in self.column_names.values()}
        container, headers = self.root.find("{*}tableColumns"), {}
        last_id = max(int(element.get("id")) for element in self._columns)
        for offset, name in enumerate(map(remove_control_characters, names), 1):
            while name.casefold() in used_names:
                name += " "
            if len(name) > _MAX_NAME_LENGTH:
                raise ValueError(
                    f"the name {name[:40]!r}... is too long for a column of the table "
                    f"{self.name!r}; shorten it, or save the sheet as CSV"
                )
            used_names.add(name.casefold())
            element = add_child(container, "tableColumn", id=str(last_id + offset))
            element.set("name", escape(protect_escapes(name)))
            container.insert(after_column + offset - self.cells.left, element)
            headers[after_column + offset] = name
        container.set("count", str(len(self._columns)))
        return headers

    def add_blank_columns(self, after_column: int, count: int) -> dict[int, str]:
        """Call `add_columns` with `count` unused names of Excel's form, such as "Column1"."""
        used_names = {name.casefold() for name in self.column_names.values()}
        names = (f"Column{number}" for number in range(1, len(used_names) + count + 1))
        unused_names = [name for name in names if name.casefold() not in used_names]
        return self.add_columns(after_column, unused_names[:count])

    def remove_column_formula(self, column: int) -> None:
        """Remove the formula of `column`, so that Excel does not fill it in over new values."""
        element = self._columns[column - self.cells.left]
        for formula in element.findall("{*}calculatedColumnFormula"):
            element.remove(formula)


def find_excel_tables(package: WorkbookPackage, sheet_part: str) -> list[ExcelTable]:
    """Return the Excel tables of a sheet."""
    return [ExcelTable(root) for root in package.get_related_trees(sheet_part, "table")]


@dataclass(frozen=True, kw_only=True)
class TableLocation:
    """Where the user's data is in its workbook, whether or not it is an Excel table.

    Attributes
    ----------
    title, part : of its sheet
    target_column, last_column : its column of labels, and its rightmost column
    filled_columns : the sheet's columns that have a value, from the header down
    merges : the sheet's merged cells
    """

    title: str
    part: str
    header: list[str]
    header_row: int
    target_column: int
    last_column: int
    filled_columns: set[int]
    merges: list[CellRange]

    def is_covered_by(self, cells: CellRange) -> bool:
        """Return whether the range `cells` starts at the header row and includes the target."""
        return cells.top == self.header_row and self.target_column in cells.columns

    def find_data_table(self, tables: list[ExcelTable]) -> ExcelTable | None:
        """Return the one of `tables` that holds the data, if there is one and it can grow."""
        return next((t for t in tables if self.is_covered_by(t.cells) and not t.is_query), None)
