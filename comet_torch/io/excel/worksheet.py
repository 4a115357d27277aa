"""The ranges, rows, cells and strings of a worksheet's XML (ECMA-376, part 1, section 18.3)."""

import re
from collections.abc import Iterator, Sequence
from copy import copy
from typing import IO, NamedTuple

from lxml import etree
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.utils import column_index_from_string, get_column_letter, range_boundaries
from openpyxl.utils.escape import unescape
from openpyxl.xml.constants import SHEET_MAIN_NS, XML_NS

from comet_torch.io.excel.package import Element, add_child, ensure_child

# The size of a sheet, from Microsoft's "Excel specifications and limits".
LAST_COLUMN, LAST_ROW = 16_384, 1_048_576
ROW_TAG, CELL_TAG, FORMULA_TAG = (f"{{{SHEET_MAIN_NS}}}{tag}" for tag in ("row", "c", "f"))
#: The elements whose text is a formula (ECMA-376, part 1, sections 18.3, 18.5 and 21.2). The
#: extensions of later versions of Excel, such as sparklines, use "f" too.
FORMULA_TAGS = "f", "formula", "formula1", "formula2", "calculatedColumnFormula", "totalsRowFormula"
_COLUMN_WIDTH = "18"  # In characters: enough for "comet_confidence" and a filter's button.
_CELLS_WITHOUT_REFERENCE = etree.XPath("x:c[not(@r)]", namespaces={"x": SHEET_MAIN_NS})
#: The start of an escape such as `_x000D_` (ECMA-376, part 1, section 22.9.2.19, ST_Xstring).
_ESCAPE_START = re.compile("_(?=x[0-9A-Fa-f]{4}_)")


class CellRange(NamedTuple):
    """A rectangle of cells, with both ends included.

    openpyxl's class of this name is mutable and unhashable, and rejects "A:C" and "2:2".
    """

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def parse(cls, text: str) -> CellRange:
        """Return the range of a reference such as "B2", "$A$1:$C$9", "A:C" or "2:2"."""
        left, top, right, bottom = range_boundaries(text)
        left, right = sorted((left or 1, right or LAST_COLUMN))
        top, bottom = sorted((top or 1, bottom or LAST_ROW))
        return cls(left, top, right, bottom)

    @classmethod
    def enclose(cls, ranges: Sequence[CellRange]) -> CellRange:
        """Return the smallest range that contains all `ranges`."""
        lefts, tops, rights, bottoms = zip(*ranges, strict=True)
        return cls(min(lefts), min(tops), max(rights), max(bottoms))

    def __str__(self) -> str:
        first, last = self.to_absolute().replace("$", "").split(":")
        return first if first == last else f"{first}:{last}"

    def to_absolute(self) -> str:
        """Return the range as an absolute reference, such as "$A$1:$C$9"."""
        left, right = get_column_letter(self.left), get_column_letter(self.right)
        return f"${left}${self.top}:${right}${self.bottom}"

    @property
    def columns(self) -> range:
        """The column numbers."""
        return range(self.left, self.right + 1)

    @property
    def rows(self) -> range:
        """The row numbers."""
        return range(self.top, self.bottom + 1)

    def shares_rows(self, other: CellRange) -> bool:
        """Return whether the two ranges have a row in common."""
        return self.top <= other.bottom and other.top <= self.bottom

    def overlaps(self, other: CellRange) -> bool:
        """Return whether the two ranges have a cell in common."""
        return self.shares_rows(other) and self.left <= other.right and other.left <= self.right

    def spans(self, column: int) -> bool:
        """Return whether the range includes both `column` and the next column."""
        return self.left <= column < self.right


def parse_rule_ranges(rule: Element, default: str = "") -> list[CellRange]:
    """Return the ranges, such as "A1:K9 M:M", of a validation, conditional format or sparkline."""
    references = rule.get("sqref") or rule.findtext("{*}sqref", default)
    return list(map(CellRange.parse, references.split()))


class WorksheetRows:
    """Iterates over the row elements of a sheet, and frees each one after it was yielded.

    The attribute "r", which is optional in a file, is set on every row and cell.
    """

    def __init__(self, stream: IO[bytes]) -> None:
        self._events = etree.iterparse(stream, tag=ROW_TAG, remove_comments=True)

    def __iter__(self) -> Iterator[Element]:
        row_number = 0
        for _, row in self._events:
            row_number = int(row.get("r", row_number + 1))
            row.set("r", str(row_number))
            for cell in _CELLS_WITHOUT_REFERENCE(row):
                previous = cell.getprevious()
                column = 1 if previous is None else get_column_number(previous) + 1
                cell.set("r", f"{get_column_letter(column)}{row_number}")
            yield row
            row.clear()
            row.getparent().remove(row)

    @property
    def root(self) -> Element:
        """The sheet without its rows. It is available when the iteration has ended."""
        return self._events.root


def get_column_number(cell: Element) -> int:
    """Return the column of a cell element."""
    return column_index_from_string(cell.get("r").rstrip("0123456789"))


def set_cell(row: Element, column: int, value: object, inherit_style: bool = False) -> None:
    """Set the value in `column` of `row`, keeping the cell's style.

    With `inherit_style`, a new cell takes the style of the cell to its left.
    """
    cells = row.iterchildren(CELL_TAG, reversed=True)
    previous = next((cell for cell in cells if get_column_number(cell) <= column), None)
    cell = etree.SubElement(row, CELL_TAG, r=f"{get_column_letter(column)}{row.get('r')}")
    if previous is None:
        row.insert(0, cell)
    else:
        previous.addnext(cell)
        is_replacement = get_column_number(previous) == column
        if (is_replacement or inherit_style) and "s" in previous.attrib:
            cell.set("s", previous.get("s"))
        if is_replacement:
            row.remove(previous)
    if isinstance(value, str):  # An inline string is never run as a formula.
        cell.set("t", "inlineStr")
        text = add_child(add_child(cell, "is"), "t")
        text.text = protect_escapes(remove_control_characters(value))
        if value != value.strip():
            text.set(f"{{{XML_NS}}}space", "preserve")
    elif isinstance(value, bool):
        cell.set("t", "b")
        add_child(cell, "v").text = str(int(value))
    elif value is not None:
        add_child(cell, "v").text = str(value)


def show_columns(sheet: Element, first_column: int, last_column: int) -> None:
    """Cut these columns out of any hidden or narrow span of columns, and set their width."""
    container, spans = ensure_child(sheet, "cols"), []
    for span in container.iterfind("{*}col"):
        low, high = int(span.get("min")), int(span.get("max"))
        for start, end in [(low, min(high, first_column - 1)), (max(low, last_column + 1), high)]:
            if start <= end:
                spans.append(copy(span))
                spans[-1].attrib.update({"min": str(start), "max": str(end)})
    bounds = {"min": str(first_column), "max": str(last_column)}
    spans.append(add_child(container, "col", **bounds, width=_COLUMN_WIDTH, customWidth="1"))
    container[:] = sorted(spans, key=lambda span: int(span.get("min")))


def remove_control_characters(text: str) -> str:
    """Return `text` without the characters that XML cannot hold."""
    return ILLEGAL_CHARACTERS_RE.sub("", text)


def decode_escapes(text: str) -> str:
    """Return `text` with the character for each escape such as `_x000D_`."""
    if "_x" not in text:
        return text
    # A character beyond U+FFFF is escaped as a surrogate pair, which this round trip joins.
    return unescape(text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def protect_escapes(text: str) -> str:
    """Return `text` in a form that is read back literally, even if it contains `_x000D_`."""
    return _ESCAPE_START.sub("_x005F_", text)
