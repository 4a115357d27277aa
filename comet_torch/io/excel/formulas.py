"""Finding a workbook's formulas, parsing them, and rewriting their references.

The grammar is in ECMA-376, part 1, section 18.17. openpyxl's tokenizer cannot be used: it takes
`$E$2:INDEX(` for the name of a function.
"""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from lxml import etree
from openpyxl.utils import column_index_from_string, get_column_letter

from comet_torch.io.excel import worksheet
from comet_torch.io.excel.package import Element, WorkbookPackage, get_tag
from comet_torch.io.excel.worksheet import FORMULA_TAG, LAST_COLUMN, LAST_ROW, CellRange

_NAME_CHARACTER = r"""[^\s!"'#$%&()*+,\-/:;<=>@\[\]^{}]"""  # In any script.
_STRING = r'"(?:[^"]|"")*+"'
_QUOTED = r"'(?:[^']|'')++'"
# As far as XFD. Beyond it, as in "ZZZ1", the letters are a name.
_COLUMN = r"\$?(?:X[A-E][A-Z]|XF[A-D]|[A-W][A-Z]{2}|[A-Z]{1,2})"
_ROW = r"\$?[0-9]{1,7}"
_CELL = _COLUMN + _ROW
# Another file's number, then a sheet or a range of sheets. In "A1:Data!B2", "A1" is a cell.
_SHEET = rf"(?!{_CELL}:)(?:\[[^\]]*\])?(?:{_NAME_CHARACTER}++(?::{_NAME_CHARACTER}++)?)?"
_IN_BRACKETS = r"(?:'.|[^\[\]'])"
_TOKEN = re.compile(
    rf"""
    (?P<constant> {_STRING} | \{{ (?:{_STRING}|[^}}"])*+ \}} )
    | (?: (?P<sheet> {_QUOTED} | {_SHEET} | \#REF ) ! )?
      (?: (?P<reference> {_CELL} (?::{_CELL})? | {_COLUMN}:{_COLUMN} | {_ROW}:{_ROW} )
          (?! {_NAME_CHARACTER} | [(\[!] )
        | (?={_NAME_CHARACTER}|[(\[]) (?P<name> {_NAME_CHARACTER}*+ )
          (?: (?P<call> \( ) | (?P<columns> \[ (?:{_IN_BRACKETS}|\[{_IN_BRACKETS}*+\])*+ \] ) )?
      )
    | \S
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_COORDINATE = re.compile(r"(\$?)(?:([A-Za-z]+)|([0-9]+))")
#: Replacing this by its two groups removes the relative row numbers outside literals.
_RELATIVE_ROW = re.compile(rf"({_STRING}|{_QUOTED}|\[[^\]]*)|\b([A-Z]{{1,3}})[0-9]+\b(?![!(\[])")
_FUNCTION_PREFIX = re.compile(r"^(_xl\w+\.)+", re.IGNORECASE)  # Newer functions have one.
_ANY_FORMULA = re.compile(rb"[<:](?:f|formula[12]?)[\s>]")
#: By tag, how a message introduces the range of an element that contains a formula.
_OWNER_PREFIXES = frozendict(
    conditionalFormatting="the conditional format of",
    dataValidation="the validation of",
    sparkline="the sparkline in",
    table="a formula of the table",
)


@dataclass
class FormulaTerm:
    """A node of a formula's syntax tree. At most one of `reference`, `function` and `name` is set.

    Attributes
    ----------
    text : as written; for a call, only as far as the opening parenthesis
    sheet : what stands before "!", unquoted: a title, or "First:Last"
    reference : cells in A1 notation, such as "$A1:B2"
    function : in upper case; empty for plain parentheses
    name, columns : a defined name, a number or a table, and the table's part in square brackets
    """

    text: str
    sheet: str | None = None
    reference: str | None = None
    name: str | None = None
    columns: str = ""
    function: str | None = None
    arguments: list[list[FormulaTerm]] = field(default_factory=list)

    def get_text(self, index: int) -> str:
        """Return the argument `index` as written, or "" if it is omitted."""
        terms = self.arguments[index] if index < len(self.arguments) else []
        return "".join(term.text for term in terms)

    def get_integer(self, index: int) -> int | None:
        """Return the argument `index` if it is an integer literal."""
        return int(text) if re.fullmatch(r"[-+]?[0-9]+", text := self.get_text(index)) else None


def parse_formula(formula: str) -> list[FormulaTerm]:
    """Return the top-level terms of `formula`, operators included."""
    calls = [FormulaTerm("", arguments=[[]])]
    for token in _TOKEN.finditer(formula):
        terms = calls[-1].arguments[-1]
        if token[0] == ")" and len(calls) > 1:
            calls.pop()
        elif token[0] == "," and len(calls) > 1:
            calls[-1].arguments.append([])
        elif token["call"]:
            function = _FUNCTION_PREFIX.sub("", token["name"]).upper()
            terms.append(FormulaTerm(token[0], function=function, arguments=[[]]))
            calls.append(terms[-1])
        else:
            fields = token[0], _get_sheet(token), token["reference"], token["name"]
            terms.append(FormulaTerm(*fields, columns=token["columns"] or ""))
    return calls[0].arguments[0]


def _get_sheet(token: re.Match[str]) -> str | None:
    """Return the unquoted sheet title of `token`, if it has one."""
    sheet = token["sheet"] or None
    return sheet[1:-1].replace("''", "'") if sheet and sheet.startswith("'") else sheet


def map_references(formula: str, transform: Callable[[str | None, str], str]) -> str:
    """Return `formula` with `transform(sheet, reference)` for each reference such as "$A1:B2"."""

    def replace_token(token: re.Match[str]) -> str:
        if not (reference := token["reference"]):
            return token[0]
        return token[0].removesuffix(reference) + transform(_get_sheet(token), reference)

    return _TOKEN.sub(replace_token, formula)


def get_relative_columns(reference: str) -> list[int]:
    """Return the columns of `reference` that have no dollar sign."""
    matches = _COORDINATE.findall(reference)
    return [column_index_from_string(name) for dollar, name, _ in matches if name and not dollar]


def has_relative_row(reference: str) -> bool:
    """Return whether a row of `reference` has no dollar sign."""
    return any(row and not dollar for dollar, _, row in _COORDINATE.findall(reference))


class SharedFormulas:
    """Expands shared formulas, whose text is stored only in the first cell of each group."""

    def __init__(self) -> None:
        #: By group, the text of its formula, and the column and row of its first cell.
        self._groups: dict[str, tuple[str, int, int]] = {}

    def register(self, formula: Element) -> None:
        """Record the group of `formula`, the element that holds the group's text."""
        cell = formula.getparent()
        row = int(cell.getparent().get("r"))
        self._groups[formula.get("si")] = formula.text, worksheet.get_column_number(cell), row

    def get_text(self, formula: Element) -> str | None:
        """Return the text that `formula` stands for, or None if its group is not registered."""
        if not (group := self._groups.get(formula.get("si"))):
            return None
        (text, first_column, first_row), cell = group, formula.getparent()
        column_offset = worksheet.get_column_number(cell) - first_column
        row_offset = int(cell.getparent().get("r")) - first_row

        def shift_coordinate(match: re.Match[str]) -> str:
            """Return a row or column after the move. It wraps around the sheet, as in Excel."""
            dollar, letters, row = match.groups()
            if dollar:
                return match[0]
            if row:
                return str((int(row) + row_offset - 1) % LAST_ROW + 1)
            column = column_index_from_string(letters) + column_offset
            return get_column_letter((column - 1) % LAST_COLUMN + 1)

        return map_references(text, lambda _, cells: _COORDINATE.sub(shift_coordinate, cells))

    def unshare(self, formula: Element) -> None:
        """Give `formula` its own text, if its group is registered."""
        if text := self.get_text(formula):
            formula.text = text
            for name in ("t", "si", "ref"):
                formula.attrib.pop(name, None)


@dataclass
class Formula:
    """A formula of a workbook, which may represent copies of itself in the rows below.

    Attributes
    ----------
    sheet : the title of the sheet that it belongs to
    description : how a message names it
    ranges : the cells that it applies to; relative references are written for the top left one
    is_repeated : whether it also represents formulas in other rows
    array_range : for an array formula or a data table, the cells that hold its results
    """

    text: str
    sheet: str
    description: str
    ranges: Sequence[CellRange] = ()
    is_repeated: bool = False
    array_range: CellRange | None = None


class WorkbookFormulas:
    """The formulas of a workbook's cells, rules, tables and charts.

    Attributes
    ----------
    formulas : all of them, but only the first of those that were filled down a column
    last_rows : by sheet title and column, the last row that has a formula in a cell
    """

    def __init__(self, package: WorkbookPackage) -> None:
        self.formulas: list[Formula] = []
        self.last_rows: dict[tuple[str, int], int] = {}
        find_parts = package.find_related_parts
        for title, part in package.get_sheet_parts().items():
            if part in package and _ANY_FORMULA.search(xml := package.archive.read(part)):
                self._add_cell_formulas(rows := worksheet.WorksheetRows(io.BytesIO(xml)), title)
                self.formulas += _find_other_formulas(rows.root, title)
            other_parts = find_parts(part, "table")
            for drawing in find_parts(part, "drawing"):
                other_parts += find_parts(drawing, "chart") + find_parts(drawing, "chartEx")
            for xml in map(package.archive.read, other_parts):
                self.formulas += _find_other_formulas(etree.fromstring(xml), title)

    def get_array_ranges(self, title: str) -> list[CellRange]:
        """Return the ranges that array formulas and data tables fill on the sheet `title`."""
        return [f.array_range for f in self.formulas if f.array_range and f.sheet == title]

    def _add_cell_formulas(self, rows: worksheet.WorksheetRows, title: str) -> None:
        """Add the formulas in `rows`, which are those of the sheet `title`."""
        formulas: dict[tuple[object, ...], Formula] = {}
        shared = SharedFormulas()
        for row in rows:
            for element in row.iter(FORMULA_TAG):
                cell, kind, array_range = element.getparent(), element.get("t"), None
                column, row_number = worksheet.get_column_number(cell), int(row.get("r"))
                self.last_rows[title, column] = row_number
                if kind == "shared":
                    if element.text:
                        shared.register(element)
                    key: tuple[object, ...] = column, kind, element.get("si")
                elif kind in ("array", "dataTable") and ":" in element.get("ref", ""):
                    key = (array_range := CellRange.parse(element.get("ref")),)
                else:
                    key = column, _RELATIVE_ROW.sub(r"\1\2", element.text or "")
                if key in formulas:
                    formulas[key].is_repeated = True
                    continue
                text = (shared.get_text(element) if kind == "shared" else element.text) or ""
                description = f"the formula in {array_range or cell.get('r')}"
                ranges = [CellRange(column, row_number, column, row_number)]
                formulas[key] = Formula(text, title, description, ranges, array_range=array_range)
        self.formulas += formulas.values()


def _find_other_formulas(root: Element, title: str) -> Iterator[Formula]:
    """Yield the formulas of the rules, table or chart below `root`, on the sheet `title`."""
    for element in root.iter(*(f"{{*}}{tag}" for tag in worksheet.FORMULA_TAGS)):
        if not (text := element.text or "").strip():
            continue
        owner = next((e for e in element.iterancestors() if get_tag(e) in _OWNER_PREFIXES), None)
        if owner is None:
            yield Formula(text, title, "a chart")
            continue
        prefix = _OWNER_PREFIXES[get_tag(owner)]
        if get_tag(owner) == "table":
            yield Formula(text, title, f"{prefix} {owner.get('ref')}", is_repeated=True)
        else:
            bounds = CellRange.enclose(ranges := worksheet.parse_rule_ranges(owner, default="A1"))
            yield Formula(text, title, f"{prefix} {bounds}", ranges, len(bounds.rows) > 1)
