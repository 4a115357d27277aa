"""Checking whether new columns would change the result of a formula.

References can be rewritten to follow the cells that move. That does not help a range that comes to
include the new cells, or a formula that finds its cells by counting columns or from a string.

The *data sheet* is the sheet that gets the new columns.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from comet_torch.io.excel import formulas
from comet_torch.io.excel.formulas import Formula, FormulaTerm, parse_formula
from comet_torch.io.excel.package import WorkbookPackage
from comet_torch.io.excel.tables import ExcelTable, find_excel_tables
from comet_torch.io.excel.worksheet import LAST_COLUMN, LAST_ROW, CellRange

# What each function does with a range is from Microsoft's reference of Excel's functions.
_AGGREGATES = frozenset({"SUM", "AVERAGE", "COUNT", "MAX", "MEDIAN", "MIN", "PRODUCT"})
#: By function, the argument with the range, where the third argument is a column number in it.
_COLUMN_LOOKUPS = frozendict(VLOOKUP=1, INDEX=0)
#: By function, the argument that is 0 for an exact match, and whether that is the default.
_SEARCHES = frozendict(MATCH=(2, False), HLOOKUP=(3, False), XMATCH=(2, True), XLOOKUP=(4, True))
#: By function, the argument that the result is a part of, as in `A1:INDEX(A:A,9)`.
_SUBRANGE_ARGUMENTS = frozendict(INDEX=0, XLOOKUP=2)
_OFFSET_COLUMNS, _OFFSET_WIDTH = 2, 4  # In OFFSET(reference, rows, columns, height, width).

#: The call that receives a value, and the index of that argument.
type _Consumer = tuple[FormulaTerm, int]
#: The definitions of the defined names that are being expanded, to stop at a circular one.
type _Stack = tuple[str, ...]
_NO_CONSUMER = FormulaTerm(""), 0


@dataclass(frozen=True, kw_only=True)
class NewCells:
    """The new columns, which fill `cells` of the sheet called `title`.

    With `are_inserted`, whole columns move to the right for them. `table_name` is that of the Excel
    table that grows to hold them, if any.
    """

    title: str
    cells: CellRange
    table_name: str | None
    are_inserted: bool = False


class _ReadRange(NamedTuple):
    """The cells that a formula reads. With `is_whole_table`, they grow with the table."""

    cells: CellRange
    is_whole_table: bool = False


def find_affected_formula(
    package: WorkbookPackage, new: NewCells, formulas: Sequence[Formula]
) -> Formula | None:
    """Return the first of `formulas` whose result the `new` cells might change."""
    parts = package.get_sheet_parts()
    titles = [title.casefold() for title in parts]
    tables = {t.name.casefold(): t for t in find_excel_tables(package, parts[new.title])}
    names = package.workbook.iterfind("{*}definedNames/{*}definedName")
    definitions = {(e.get("localSheetId"), e.get("name").casefold()): e.text or "" for e in names}
    checkers = (_FormulaChecker(formula, new, titles, tables, definitions) for formula in formulas)
    return next((checker.formula for checker in checkers if checker.is_affected()), None)


@dataclass
class _FormulaChecker:
    """Checks one formula against the `new` cells.

    Attributes
    ----------
    titles : the casefolded titles of all sheets, in order
    tables : the Excel tables of the data sheet, by casefolded name
    definitions : the formulas of the defined names, by sheet index or None and by casefolded name
    """

    formula: Formula
    new: NewCells
    titles: list[str]
    tables: dict[str, ExcelTable]
    definitions: dict[tuple[str | None, str], str]

    def __post_init__(self) -> None:
        #: The column to the left of the new cells.
        self._edge = self.new.cells.left - 1
        self._is_on_data_sheet = self.formula.sheet == self.new.title

    def is_affected(self) -> bool:
        """Return whether the formula's result might change."""
        formula, new = self.formula, self.new
        is_split_array = formula.array_range and formula.array_range.spans(self._edge)
        if self._is_on_data_sheet and new.are_inserted and is_split_array:
            return True
        if self._is_on_data_sheet and formula.ranges and not new.are_inserted:
            first = formula.ranges[0]
            if first.left in new.cells.columns and first.shares_rows(new.cells):
                return False  # This is a rule for the new cells.
        return self._are_terms_affected(parse_formula(formula.text), _NO_CONSUMER, ())

    def _are_terms_affected(
        self, terms: list[FormulaTerm], consumer: _Consumer, expanding: _Stack
    ) -> bool:
        """Return whether the expression `terms`, whose value goes to `consumer`, might change."""
        operands = list(_group_operands(terms))
        consumer = consumer if len(operands) == 1 else _NO_CONSUMER
        for operand in operands:
            if len(operand) == 1:
                read = self._resolve_range(operand[0])
            else:
                bounds = self._find_bounds(operand, expanding)
                read = _ReadRange(CellRange.enclose(bounds)) if bounds else None
            if read and self._reads_new_cells(read, *consumer):
                return True
            may_grow = read and read.cells.overlaps(self.new.cells) and not self.new.are_inserted
            if may_grow and len(operand) > 1:
                continue  # The new cells do not affect this range, so it may end among them.
            if any(self._is_term_affected(term, consumer, expanding) for term in operand):
                return True
        return False

    def _is_term_affected(self, term: FormulaTerm, consumer: _Consumer, expanding: _Stack) -> bool:
        """Return whether `term`, its definition or one of its arguments might change."""
        if self.new.are_inserted and self._cannot_follow_move(term, is_in_name=bool(expanding)):
            return True
        if definition := self._get_definition(term, expanding):
            terms = parse_formula(definition)
            return self._are_terms_affected(terms, consumer, (*expanding, definition))
        for index, argument in enumerate(term.arguments):
            if index == _OFFSET_WIDTH and self._is_growing_offset(term):
                continue
            # Parentheses, and the branches of IF and CHOOSE, pass their value on unchanged.
            is_forwarded = term.function == "" or (term.function in ("IF", "CHOOSE") and index > 0)
            receiver = consumer if is_forwarded else (term, index)
            if self._are_terms_affected(argument, receiver, expanding):
                return True
        return False

    def _reads_new_cells(self, read: _ReadRange, call: FormulaTerm, index: int) -> bool:
        """Return whether the new cells affect `call`, which has `read` as its argument `index`."""
        new, cells, function = self.new.cells, read.cells, call.function or ""
        is_split = self.new.are_inserted and not read.is_whole_table
        if not (cells.spans(self._edge) if is_split else cells.overlaps(new)):
            return False
        if function in ("ROW", "ROWS") or (function, index) == ("OFFSET", 0):
            return False  # These read no cell. The result of OFFSET is checked as its own range.
        if function in _AGGREGATES:  # These skip blank cells.
            return cells.shares_rows(new)
        if _COLUMN_LOOKUPS.get(function) == index:
            is_vector = function == "INDEX" and len(call.arguments) == 2 and len(cells.rows) == 1
            if (number := call.get_integer(1 if is_vector else 2)) is not None:
                column = cells.left + number - 1
                return not number or (column > self._edge and (is_split or column <= new.right))
            is_whole_row = len(cells.rows) > 1 and not call.get_text(2)
            return is_split or is_whole_row
        if function in _SEARCHES and index > 0:
            mode_index, is_exact = _SEARCHES[function]
            if mode_index < len(call.arguments):
                is_exact = call.get_text(mode_index).upper() in ("", "0", "FALSE", "FALSE(")
            returns_row = function == "XLOOKUP" and len(cells.rows) > 1
            counts_columns = function in ("MATCH", "XMATCH")
            return not is_exact or returns_row or (is_split and counts_columns)
        return is_split or read.is_whole_table or function not in ("COLUMN", "COLUMNS")

    def _cannot_follow_move(self, term: FormulaTerm, is_in_name: bool) -> bool:
        """Return whether `term` depends on cells that move, and cannot be rewritten for that."""
        edge = self._edge
        if term.reference and self._refers_to_data_sheet(term):
            # In a range of sheets, the others do not move. In a defined name, a reference without a
            # sheet is to whichever sheet uses the name.
            is_multi_sheet = len(set((term.sheet or "").casefold().split(":"))) > 1
            if is_multi_sheet or (is_in_name and not term.sheet):
                return CellRange.parse(term.reference).right > edge
            columns = formulas.get_relative_columns(term.reference)
            return bool(columns) if is_in_name else self._splits_rule(columns)
        match term.function:
            case "COLUMN" if not term.get_text(0):
                return self._is_on_data_sheet and any(c.left > edge for c in self.formula.ranges)
            case "COLUMN" | "CELL" if term.get_text(0).lower() != '"filename"':
                return any(cells.right > edge for cells in self._find_bounds(term.arguments[-1]))
            case "OFFSET" if origins := self._find_bounds(term.arguments[0]):
                reach = CellRange.enclose([*origins, *self._find_bounds([term])])
                may_reach_edge = _is_computed(term, _OFFSET_WIDTH) and reach.left <= edge
                return _is_computed(term, _OFFSET_COLUMNS) or reach.spans(edge) or may_reach_edge
            case "INDIRECT":
                return self._may_name_moved_cells(term)
            case "HYPERLINK" if term.get_text(0).startswith('"#') and len(term.arguments[0]) > 1:
                return self._may_name_moved_cells(term)
        return False

    def _splits_rule(self, read_columns: list[int]) -> bool:
        """Return whether the columns of one rule would need different offsets to `read_columns`."""
        rule_columns = {column for cells in self.formula.ranges for column in cells.columns}
        for read_column in read_columns if rule_columns else ():
            offset, edge = read_column - min(rule_columns), self._edge
            is_local = self._is_on_data_sheet
            if len({(c + offset > edge) - (is_local and c > edge) for c in rule_columns}) > 1:
                return True
        return False

    def _may_name_moved_cells(self, call: FormulaTerm) -> bool:
        """Return whether the string that `call` takes as a reference may name cells that move."""
        if (terms := _parse_reference_string(call)) is not None:
            has_moved_cells = any(cells.right > self._edge for cells in self._find_bounds(terms))
            return has_moved_cells and any(term.reference for term in terms)
        sheet = re.match(r""""#?'?([^"!]+?)'?!""", call.get_text(0))
        return not sheet or sheet[1].replace("''", "'").casefold() == self.new.title.casefold()

    def _resolve_range(self, term: FormulaTerm) -> _ReadRange | None:
        """Return the cells of the data sheet that `term` stands for, if they can be determined."""
        if term.reference and self._refers_to_data_sheet(term):
            cells = CellRange.parse(term.reference)
            is_filled_down = self.formula.is_repeated and formulas.has_relative_row(term.reference)
            return _ReadRange(cells._replace(top=1, bottom=LAST_ROW) if is_filled_down else cells)
        if table := self.tables.get((term.name or "").casefold()):
            columns = table.resolve_columns(term.columns)
            if columns or table.name != self.new.table_name:
                return _ReadRange(columns or table.cells)
            return _ReadRange(table.cells._replace(right=self.new.cells.right), is_whole_table=True)
        if term.function == "OFFSET" and (origins := self._find_bounds(term.arguments[0])):
            origin = CellRange.enclose(origins)
            left = origin.left + (term.get_integer(_OFFSET_COLUMNS) or 0)
            if self._is_growing_offset(term):
                return _ReadRange(CellRange(left, 1, LAST_COLUMN, LAST_ROW), is_whole_table=True)
            width = term.get_integer(_OFFSET_WIDTH) or len(origin.columns)
            left, right = sorted((left, left + width - (1 if width > 0 else -1)))
            return _ReadRange(CellRange(left, 1, min(right, LAST_COLUMN), LAST_ROW))
        terms = _parse_reference_string(term) if term.function == "INDIRECT" else None
        if terms and len(terms) == 1 and (bounds := self._find_bounds(terms)):
            return self._resolve_range(terms[0]) or _ReadRange(CellRange.enclose(bounds))
        return None

    def _is_growing_offset(self, term: FormulaTerm) -> bool:
        """Return whether `term` is an OFFSET as wide as the header: the idiom for a whole table."""
        if term.function != "OFFSET" or term.get_text(_OFFSET_WIDTH).upper() != "COUNTA(":
            return False
        counted = self._find_bounds(term.arguments[_OFFSET_WIDTH])
        counts_new_cells = any(map(self.new.cells.overlaps, counted)) and not self.new.are_inserted
        return counts_new_cells and bool(self._find_bounds(term.arguments[0]))

    def _find_bounds(self, terms: list[FormulaTerm], expanding: _Stack = ()) -> list[CellRange]:
        """Return the ranges on the data sheet within which the values of `terms` may lie."""
        bounds = []
        for term in terms:
            if read := self._resolve_range(term):
                bounds.append(read.cells)
            elif definition := self._get_definition(term, expanding):
                bounds += self._find_bounds(parse_formula(definition), (*expanding, definition))
            else:
                index = _SUBRANGE_ARGUMENTS.get(term.function or "")
                for argument in term.arguments if index is None else term.arguments[index:][:1]:
                    bounds += self._find_bounds(argument, expanding)
        return bounds

    def _get_definition(self, term: FormulaTerm, expanding: _Stack) -> str | None:
        """Return the formula of the defined name `term`, unless it is in `expanding` already."""
        name = (term.name or term.function or "").casefold()
        title = (term.sheet or self.formula.sheet).casefold()
        scope = str(self.titles.index(title)) if title in self.titles else None
        definition = self.definitions.get((scope, name)) or self.definitions.get((None, name))
        return None if definition in expanding else definition

    def _refers_to_data_sheet(self, term: FormulaTerm) -> bool:
        """Return whether `term` refers to the data sheet, or to a range of sheets that has it."""
        titles = (term.sheet or self.formula.sheet).casefold().split(":")
        if not set(titles) <= set(self.titles):
            return False
        indices = list(map(self.titles.index, titles))
        return min(indices) <= self.titles.index(self.new.title.casefold()) <= max(indices)


def _group_operands(terms: list[FormulaTerm]) -> Iterator[list[FormulaTerm]]:
    """Yield each term in a list of its own, but those that colons join into a range together."""
    operand: list[FormulaTerm] = []
    follows_colon = False
    for term in terms:
        if term.text != ":":
            if operand and not follows_colon:
                yield operand
                operand = []
            operand.append(term)
        follows_colon = term.text == ":"
    if operand:
        yield operand


def _is_computed(call: FormulaTerm, index: int) -> bool:
    """Return whether the argument `index` is given, and is not an integer literal."""
    return bool(call.get_text(index)) and call.get_integer(index) is None


def _parse_reference_string(call: FormulaTerm) -> list[FormulaTerm] | None:
    """Return the terms in the first argument of `call`, if it is one string in A1 notation."""
    is_string = len(call.arguments[0]) == 1 and call.get_text(0).startswith('"')
    is_a1 = len(call.arguments) == 1 or call.get_text(1).upper() in ("1", "TRUE", "TRUE(")
    return parse_formula(call.get_text(0)[1:-1]) if is_string and is_a1 else None
