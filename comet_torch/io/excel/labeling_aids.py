"""Aids for labeling in a spreadsheet: a drop-down of the classes, a highlight and a filter.

The user's own validations and formats are left alone (ECMA-376, part 1, sections 18.2, 18.3 and
18.8).
"""

import posixpath
from collections.abc import Sequence

from lxml import etree
from openpyxl.packaging.relationship import get_rels_path
from openpyxl.utils import get_column_letter, quote_sheetname
from openpyxl.xml.constants import ARC_CONTENT_TYPES, REL_NS, SHEET_MAIN_NS, WORKSHEET_TYPE

from comet_torch.io.excel.formulas import map_references
from comet_torch.io.excel.package import (
    RELATIONSHIP_ID,
    Element,
    WorkbookPackage,
    add_child,
    ensure_child,
    insert_child,
    remove_element,
    serialize,
)
from comet_torch.io.excel.tables import TableLocation
from comet_torch.io.excel.worksheet import CellRange, parse_rule_ranges, protect_escapes, set_cell
from comet_torch.preprocessing.cells import is_formula_like

_CLASS_SHEET = "comet_classes"
_VALIDATION_TITLE = "comet-torch"  # Identifies the drop-down that this module adds.
_MAX_INLINE_LIST_LENGTH = 255  # Excel's limit for the list of a validation.
_HIGHLIGHT_COLOR = "FFFFF2CB"
_HIGHLIGHT_FORMULA = 'OR({0}="review",{0}="sample")'
#: The hidden name of a filter's cells. LibreOffice finds a filter by this alone.
_FILTER_NAME = "_xlnm._FilterDatabase"
_VIEW_FILTER_SUFFIX = ".wvu.FilterData"  # Ends the name of a custom view's filter.
_ADDED_ENTRIES = etree.XPath(
    f"*[@*[contains(., '{_CLASS_SHEET}') or contains(., 'calcChain')]]|*/*[@name='{_CLASS_SHEET}']"
)


def add_drop_down(
    package: WorkbookPackage, sheet: Element, cells: CellRange, classes: Sequence[str]
) -> None:
    """Offer `classes` in `cells`, unless the user has a validation there. Other text is allowed."""
    user_ranges: list[CellRange] = []
    # Excel saves a validation that reads another sheet in an extension, under the same tag.
    for rule in list(sheet.iter("{*}dataValidation")):
        if rule.get("errorTitle") == _VALIDATION_TITLE:
            remove_element(rule)
        else:
            user_ranges += parse_rule_ranges(rule)
    if any(map(cells.overlaps, user_ranges)):
        return
    container = ensure_child(sheet, "dataValidations")
    rule = add_child(container, "dataValidation", type="list", allowBlank="1")
    rule.attrib.update({"errorTitle": _VALIDATION_TITLE, "sqref": str(cells)})
    container.set("count", str(len(container)))
    if len(",".join(classes)) <= _MAX_INLINE_LIST_LENGTH and all(map(_can_inline, classes)):
        add_child(rule, "formula1").text = f'"{",".join(classes)}"'
    else:
        add_child(rule, "formula1").text = f"{_CLASS_SHEET}!$A$1:$A${len(classes)}"
        _write_class_sheet(package, classes)


def _can_inline(name: str) -> bool:
    """Return whether the class `name` is read back unchanged from a validation's own list."""
    is_plain = name.isprintable() and not {",", '"'} & set(name) and protect_escapes(name) == name
    return is_plain and not is_formula_like(name)


def _write_class_sheet(package: WorkbookPackage, classes: Sequence[str]) -> None:
    """Add a hidden sheet that lists `classes`, or replace that of a previous run."""
    if not (part := package.get_sheet_parts().get(_CLASS_SHEET)):
        directory = posixpath.dirname(package.workbook_part)
        part = posixpath.join(directory, "worksheets", f"{_CLASS_SHEET}.xml")
        sheets = package.workbook.find("{*}sheets")
        sheet_id = str(1 + max(int(sheet.get("sheetId")) for sheet in sheets))
        entry = add_child(sheets, "sheet", name=_CLASS_SHEET, sheetId=sheet_id, state="hidden")
        entry.set(RELATIONSHIP_ID, _CLASS_SHEET)
        kind, path = f"{REL_NS}/worksheet", f"/{part}"
        add_child(package.relationships, "Relationship", Id=_CLASS_SHEET, Type=kind, Target=path)
        add_child(package.content_types, "Override", PartName=path, ContentType=WORKSHEET_TYPE)
    sheet = etree.Element(f"{{{SHEET_MAIN_NS}}}worksheet", nsmap={None: SHEET_MAIN_NS})
    rows = add_child(sheet, "sheetData")
    for row_number, name in enumerate(classes, 1):
        set_cell(add_child(rows, "row", r=str(row_number)), 1, name)
    package.replace_part(part, serialize(sheet))


def add_highlight(sheet: Element, styles: Element, cells: CellRange, review_column: int) -> None:
    """Highlight the rows of `cells` that `review_column` marks for labeling.

    The highlight is a conditional format, so it follows the rows when they are sorted.
    """
    for rule in sheet.findall("{*}conditionalFormatting/{*}cfRule"):
        if _HIGHLIGHT_FORMULA.split("}")[-1] in rule.findtext("{*}formula", ""):
            remove_element(rule)
    formats = ensure_child(styles, "dxfs")
    if (style := next(filter(_is_highlight, formats), None)) is None:
        fill = add_child(style := add_child(formats, "dxf"), "fill")
        add_child(add_child(fill, "patternFill"), "bgColor", rgb=_HIGHLIGHT_COLOR)
        formats.set("count", str(len(formats)))
    priority = max((int(r.get("priority", 0)) for r in sheet.iter("{*}cfRule")), default=0) + 1
    container = insert_child(sheet, "conditionalFormatting", sqref=str(cells))
    rule = add_child(container, "cfRule", type="expression", dxfId=str(formats.index(style)))
    rule.set("priority", str(priority))
    first_cell = f"${get_column_letter(review_column)}{cells.top}"
    add_child(rule, "formula").text = _HIGHLIGHT_FORMULA.format(first_cell)


def _is_highlight(style: Element) -> bool:
    """Return whether `style` is the one that `add_highlight` adds."""
    return style.find(f".//{{*}}bgColor[@rgb='{_HIGHLIGHT_COLOR}']") is not None


def widen_filters(root: Element, location: TableLocation, last_column: int) -> None:
    """Extend the data's filter and saved sort below `root`, a sheet or a table, to `last_column`.

    Sorting then moves the new cells with their rows.
    """
    for element in root.iter("{*}autoFilter", "{*}sortState"):
        cells = CellRange.parse(element.get("ref", "A1"))
        # The range of a sort may leave out the header.
        if element.tag.endswith("sortState") and cells.top == location.header_row + 1:
            is_over_data = location.target_column in cells.columns
        else:
            is_over_data = location.is_covered_by(cells)
        if is_over_data and cells.right < last_column:
            element.set("ref", str(cells._replace(right=last_column)))


def add_sheet_filter(
    package: WorkbookPackage, sheet: Element, location: TableLocation, cells: CellRange
) -> None:
    """Give `sheet` a filter over `cells` if it has none, or else widen the one over the data."""
    if sheet.find("{*}autoFilter") is None:
        insert_child(sheet, "autoFilter", ref=str(cells))
    widen_filters(sheet, location, cells.right)
    filtered = CellRange.parse(sheet.find("{*}autoFilter").get("ref", "A1"))
    if not location.is_covered_by(filtered):
        return

    def widen_reference(_: str | None, reference: str) -> str:
        old = CellRange.parse(reference)
        is_too_narrow = location.is_covered_by(old) and old.right < cells.right
        return old._replace(right=cells.right).to_absolute() if is_too_narrow else reference

    scope = str(list(package.get_sheet_parts()).index(location.title))
    parent = ensure_child(package.workbook, "definedNames")
    names = {name.get("name"): name for name in parent.iterfind(f"*[@localSheetId='{scope}']")}
    if (entry := names.get(_FILTER_NAME)) is None:
        entry = add_child(parent, "definedName", name=_FILTER_NAME, localSheetId=scope, hidden="1")
    entry.text = f"{quote_sheetname(location.title)}!{filtered.to_absolute()}"
    for name, element in names.items():
        if name.endswith(_VIEW_FILTER_SUFFIX):
            element.text = map_references(element.text or "", widen_reference)


def fingerprint_other_parts(package: WorkbookPackage, sheet_part: str) -> dict[str, object]:
    """Return, by part, a digest of all but the data sheet, to which labeling makes no difference.

    If the digests of two workbooks differ, so does some of the user's content outside the table.
    """
    workbook, find_parts = package.workbook_part, package.find_related_parts
    rewritten = [sheet_part, *find_parts(sheet_part, "table"), *find_parts(workbook, "calcChain")]
    entries = (entry for entry in package.archive.infolist() if _CLASS_SHEET not in entry.filename)
    digests: dict[str, object] = {e.filename: e.CRC for e in entries if e.filename not in rewritten}
    edited = [workbook, get_rels_path(workbook), ARC_CONTENT_TYPES, *find_parts(workbook, "styles")]
    return digests | {part: _remove_aids(package.archive.read(part)) for part in edited}


def _remove_aids(xml: bytes) -> bytes:
    """Return `xml` in canonical form, without the aids and the settings for recalculation."""
    root = etree.fromstring(xml)
    for element in [*_ADDED_ENTRIES(root), *root.iterchildren("{*}calcPr")]:
        element.getparent().remove(element)
    for parent in root.iterchildren("{*}dxfs", "{*}definedNames"):
        parent[:] = [e for e in parent if not _is_highlight(e) and e.get("name") != _FILTER_NAME]
        parent.attrib.pop("count", None)
        if not len(parent):
            root.remove(parent)
    return etree.tostring(root, method="c14n", exclusive=True)
