"""Making room for new columns beside a table, as a spreadsheet program does.

New columns must adjoin the table, or sorting it would separate the rows from their labels. So they
fill the empty cells there if they can, and are inserted if not. Then everything to the right moves,
and each reference to it is rewritten (ECMA-376, part 1, sections 18.3 and 18.17).
"""

import re
from dataclasses import dataclass, replace
from html import escape, unescape
from urllib.parse import unquote

from lxml import etree
from openpyxl.packaging.relationship import get_rels_path
from openpyxl.utils import column_index_from_string, get_column_letter

from comet_torch.io.excel import worksheet
from comet_torch.io.excel.formula_safety import NewCells, find_affected_formula
from comet_torch.io.excel.formulas import SharedFormulas, WorkbookFormulas, map_references
from comet_torch.io.excel.package import RELATIONSHIP_ID, Element, WorkbookPackage, get_tag
from comet_torch.io.excel.tables import TableLocation, find_excel_tables
from comet_torch.io.excel.worksheet import FORMULA_TAG, LAST_COLUMN, LAST_ROW, CellRange

_REFERENCE_ATTRIBUTES = frozenset({"ref", "sqref", "r", "r1", "r2", "activeCell", "topLeftCell"})
# These belong to hyperlinks, text boxes that show a cell, and form controls.
_FORMULA_ATTRIBUTES = frozenset(
    {"location", "textlink", "linkedCell", "listFillRange"}
    | {"fmlaLink", "fmlaRange", "fmlaGroup", "fmlaTxbx"}
)
_TAGS_WITH_REFERENCES = frozenset({*worksheet.FORMULA_TAGS, "definedName", "sqref"})
# Another sheet with none of these is not parsed, since it may be large.
_ANY_REFERENCE = re.compile(rb"[<:](?:f|formula[12]?|hyperlink|dataRef|controlPr|cfvo)[\s>]")
_HYPERLINK_CALL = re.compile(r'(\bHYPERLINK\(\s*"#)([^"]+)(?="\s*[,)])', re.IGNORECASE)
_VML_FIELD = re.compile(r"(<\w+:(Column|Anchor|Fmla(?:Link|Range|Group|Txbx))>)([^<]+)")


def plan_insertion(
    package: WorkbookPackage,
    location: TableLocation,
    formulas: WorkbookFormulas,
    count: int,
    last_row: int,
) -> ColumnInsertion:
    """Return the insertion that makes room for `count` columns. It is empty if they already fit.

    `last_row` is the table's last data row. Raise ValueError if a formula's result might change, or
    if Excel would refuse the insertion.
    """
    title = location.title
    table = location.find_data_table(find_excel_tables(package, location.part))
    edge = table.cells.right if table else _find_edge_beyond_merges(location, last_row)
    if not count:
        return ColumnInsertion(title, edge, 0)
    if max(edge, len(location.header)) + count > LAST_COLUMN:
        raise ValueError(f"the sheet {title!r} has no room for more columns; save it as CSV")
    cells = CellRange(edge + 1, location.header_row, edge + count, last_row)
    new = NewCells(title=title, cells=cells, table_name=table.name if table else None)
    obstacles = []
    is_occupied = _is_occupied(package, location, formulas, cells)
    for are_inserted in [True] if is_occupied else [False, True]:
        new = replace(new, are_inserted=are_inserted)
        if are_inserted and (block := _find_split_block(package, location, edge)):
            obstacles.append(f"{block} on the sheet {title!r}")
        elif formula := find_affected_formula(package, new, formulas.formulas):
            obstacles.append(f"{formula.description} on the sheet {formula.sheet!r}")
        else:
            return ColumnInsertion(title, edge, count if are_inserted else 0)
    raise ValueError(
        f"adding columns beside the table, at {cells}, would change {obstacles[0]}; copy the table "
        "to a workbook of its own or save it as CSV, and label that"
    )


def _find_edge_beyond_merges(location: TableLocation, last_row: int) -> int:
    """Return the last column of the table or of a merge with it, which would hide new cells."""
    edge = location.last_column
    for merge in sorted(location.merges):
        if merge.spans(edge) and merge.top <= last_row and merge.bottom >= location.header_row:
            edge = merge.right
    return edge


def _is_occupied(
    package: WorkbookPackage, location: TableLocation, formulas: WorkbookFormulas, cells: CellRange
) -> bool:
    """Return whether the columns of `cells` have a value, a formula, a merge or a drawing."""
    # One more column must be free, or a sort would include whatever lies beyond.
    required = cells._replace(right=cells.right + 1, bottom=LAST_ROW)
    blocks = [*location.merges, *formulas.get_array_ranges(location.title)]
    blocks += [table.cells for table in find_excel_tables(package, location.part)]
    drawings = package.get_related_trees(location.part, "drawing")
    corners = {int(corner.text) + 1 for drawing in drawings for corner in drawing.iter("{*}col")}
    has_content = not (location.filled_columns | corners).isdisjoint(required.columns)
    last_rows = (formulas.last_rows.get((location.title, c), 0) for c in required.columns)
    return has_content or max(last_rows) >= cells.top or any(map(required.overlaps, blocks))


def _find_split_block(package: WorkbookPackage, location: TableLocation, edge: int) -> str | None:
    """Describe any query table or pivot table that an insertion after `edge` would split."""
    tables = find_excel_tables(package, location.part)
    blocks = [("query's table", table.cells) for table in tables if table.is_query]
    for pivot in package.get_related_trees(location.part, "pivotTable"):
        blocks.append(("pivot table", CellRange.parse(pivot.find("{*}location").get("ref"))))
    return next((f"the {kind} in {cells}" for kind, cells in blocks if cells.spans(edge)), None)


@dataclass(frozen=True)
class ColumnInsertion:
    """The insertion of `count` empty columns after the column `edge` of the sheet called `title`.

    In the methods, `is_local` says that the argument belongs to that sheet, so that its references
    without a sheet title are to that sheet.
    """

    title: str
    edge: int
    count: int

    def shift_column(self, column: int) -> int:
        """Return the number that `column` has after the insertion."""
        return min(column + self.count if column > self.edge else column, LAST_COLUMN)

    def shift_formula(self, formula: str, is_local: bool) -> str:
        """Return `formula` with its references to the sheet rewritten."""

        def shift(sheet: str | None, reference: str) -> str:
            is_affected = self._is_title(sheet) if sheet else is_local
            return self._shift_reference(reference) if is_affected else reference

        formula = _HYPERLINK_CALL.sub(lambda m: m[1] + map_references(m[2], shift), formula)
        return map_references(formula, shift)

    def shift_row(self, row: Element) -> None:
        """Move the cells of `row` and rewrite its formulas, which must have been unshared."""
        for cell in row.iterchildren(worksheet.CELL_TAG, reversed=True):
            if worksheet.get_column_number(cell) <= self.edge:
                break
            cell.set("r", self._shift_reference(cell.get("r")))
        for formula in row.iter(FORMULA_TAG):
            self._shift_element(formula, is_local=True)

    def shift_tree(self, root: Element, is_local: bool) -> None:
        """Rewrite all references and column numbers below `root`."""
        shared = SharedFormulas()
        for formula in root.iterfind(f".//{FORMULA_TAG}[@t='shared']"):
            if formula.text and "!" in formula.text:
                shared.register(formula)
            shared.unshare(formula)
        for element in root.iter(etree.Element):
            self._shift_element(element, is_local)

    def shift_other_parts(self, package: WorkbookPackage) -> None:
        """Rewrite the references in all parts but the sheet's own."""
        sheet_parts = package.get_sheet_parts()
        pivot_caches = package.find_related_parts(package.workbook_part, "pivotCacheDefinition")
        local_by_part = dict.fromkeys(pivot_caches, False)
        for title, part in sheet_parts.items():
            local_by_part |= dict.fromkeys(package.find_reachable_parts(part), title == self.title)
        self.shift_tree(package.workbook, is_local=False)
        for part, is_local in local_by_part.items():
            if get_rels_path(part) in package:
                self._shift_hyperlinks(package.get_tree(get_rels_path(part)), is_local)
            if part.endswith(".vml"):
                package.replace_part(part, self._shift_vml(package.archive.read(part), is_local))
            elif part in sheet_parts.values():
                if not is_local and _ANY_REFERENCE.search(package.archive.read(part)):
                    self.shift_tree(package.get_tree(part), is_local=False)
            elif part.endswith(".xml") and "pivotCacheRecords" not in part:
                self.shift_tree(package.get_tree(part), is_local)

    def _is_title(self, sheet: str) -> bool:
        """Return whether `sheet`, a title or "First:Last", names only the insertion's sheet."""
        return {title.casefold() for title in sheet.split(":")} == {self.title.casefold()}

    def _shift_reference(self, reference: str) -> str:
        """Return a `reference` such as "$A1:B2 D:D" with its columns moved."""

        def shift(letters: re.Match[str]) -> str:
            return get_column_letter(self.shift_column(column_index_from_string(letters[0])))

        return re.sub("[A-Za-z]+", shift, reference)

    def _shift_index(self, index: str) -> str:
        """Return a zero-based column `index` after the insertion."""
        return str(self.shift_column(int(index) + 1) - 1)

    def _shift_element(self, element: Element, is_local: bool) -> None:
        """Rewrite the references in the text and the attributes of `element`."""
        tag = get_tag(element)
        if tag in _TAGS_WITH_REFERENCES and (element.text or "").strip():
            element.text = self.shift_formula(element.text, is_local)
        if RELATIONSHIP_ID in element.attrib and {"sheet", "location"} & set(element.attrib):
            # These name cells of another file, but a hyperlink's own cell is in this one.
            if is_local and tag == "hyperlink":
                element.set("ref", self._shift_reference(element.get("ref")))
            return
        if sheet := element.get("sheet"):  # As in the source of a pivot table.
            is_local = self._is_title(sheet)
        if is_local:
            self._shift_column_numbers(element, tag)
        for name, value in element.items():
            is_formula = name in _FORMULA_ATTRIBUTES or (tag, name) == ("cfvo", "val")
            if is_formula or (is_local and name in _REFERENCE_ATTRIBUTES):
                element.set(name, self.shift_formula(value, is_local))

    def _shift_column_numbers(self, element: Element, tag: str) -> None:
        """Rewrite the columns that `element` gives as numbers instead of letters."""
        if tag == "col" and "min" in element.attrib:
            if int(element.get("min")) + self.count > LAST_COLUMN:
                element.set("max", "0")  # Pushed off the sheet. An empty span is dropped later.
            for name in ("min", "max"):
                element.set(name, str(self.shift_column(int(element.get(name)))))
        elif tag == "col":  # A corner of a drawing.
            element.text = self._shift_index(element.text)
        elif tag == "autoFilter" and "ref" in element.attrib:
            left = CellRange.parse(element.get("ref")).left
            for criterion in element.iterfind("{*}filterColumn"):
                column = self.shift_column(left + int(criterion.get("colId")))
                criterion.set("colId", str(column - self.shift_column(left)))
        elif tag == "brk" and get_tag(element.getparent()) == "colBreaks":
            element.set("id", str(self.shift_column(int(element.get("id", 0)))))
        elif tag == "pane" and element.get("state") == "frozen" and "xSplit" in element.attrib:
            element.set("xSplit", str(self.shift_column(int(float(element.get("xSplit"))))))

    def _shift_hyperlinks(self, relationships: Element, is_local: bool) -> None:
        """Rewrite the relationships whose targets are cells, such as "#Data!E2"."""
        for link in relationships.iterfind("*[@Target]"):
            if (target := unquote(link.get("Target"))).startswith("#"):
                shifted = "#" + self.shift_formula(target[1:], is_local)
                if shifted != target:
                    is_quoted = target != link.get("Target")
                    link.set("Target", shifted.replace(" ", "%20") if is_quoted else shifted)

    def _shift_vml(self, content: bytes, is_local: bool) -> bytes:
        """Return a VML part, of comments and form controls, with its references rewritten.

        Excel writes these parts as ill-formed XML, so they are edited as text.
        """

        def shift_field(field: re.Match[str]) -> str:
            opening, tag, text = field.groups()
            if tag.startswith("Fmla"):
                return opening + escape(self.shift_formula(unescape(text), is_local), quote=False)
            numbers = text.split(",")
            if is_local:  # Of an anchor's eight numbers, these are columns (part 4, 19.4.2.3).
                numbers[0:5:4] = map(self._shift_index, numbers[0:5:4])
            return opening + ",".join(numbers)

        text = content.decode(errors="surrogateescape")
        return _VML_FIELD.sub(shift_field, text).encode(errors="surrogateescape")
