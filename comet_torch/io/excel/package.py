"""A workbook as a zip archive of XML parts (ECMA-376, part 2), and edits to their elements."""

import posixpath
import shutil
from typing import Any, BinaryIO
from zipfile import ZIP_DEFLATED, ZipFile

from lxml import etree
from openpyxl.packaging.relationship import Relationship, get_dependents, get_rels_path
from openpyxl.xml.constants import ARC_CONTENT_TYPES, REL_NS

#: An lxml element.
type Element = Any

RELATIONSHIP_ID = f"{{{REL_NS}}}id"
#: The children of each root element in the schema's order, as far as the last that is ever added
#: (ECMA-376, part 1, sections 18.2, 18.3 and 18.8).
_CHILD_ORDER = frozendict(
    worksheet="sheetPr dimension sheetViews sheetFormatPr cols sheetData sheetCalcPr "
    "sheetProtection protectedRanges scenarios autoFilter sortState dataConsolidate "
    "customSheetViews mergeCells phoneticPr conditionalFormatting dataValidations",
    styleSheet="numFmts fonts fills borders cellStyleXfs cellXfs cellStyles dxfs",
    workbook="sheets functionGroups externalReferences definedNames calcPr",
)


class WorkbookPackage:
    """A workbook's archive, and the changes for its copy. Other parts are copied byte for byte.

    Attributes
    ----------
    archive : the original, which no change affects
    workbook_part, workbook : the name and the root element of the part that lists the sheets
    relationships, content_types : the root elements of the two lists of the workbook's parts
    """

    def __init__(self, archive: ZipFile) -> None:
        self.archive = archive
        self._names = dict.fromkeys(archive.namelist())
        self._replaced_parts: dict[str, bytes] = {}
        #: Each parsed part, and its serialization before any change.
        self._trees: dict[str, tuple[Element, bytes]] = {}
        self._relationship_cache: dict[str, list[Relationship]] = {}
        self.workbook_part = self.find_related_parts("", "officeDocument")[0]
        self.workbook = self.get_tree(self.workbook_part)
        self.relationships = self.get_tree(get_rels_path(self.workbook_part))
        self.content_types = self.get_tree(ARC_CONTENT_TYPES)

    def __contains__(self, part: str) -> bool:
        return part in self._names

    def get_tree(self, part: str) -> Element:
        """Return the root element of `part`. Changes to it are included by `save`."""
        if part not in self._trees:
            root = etree.fromstring(self.archive.read(part))
            self._trees[part] = root, serialize(root)
        return self._trees[part][0]

    def find_related_parts(self, part: str, kind: str | None = None) -> list[str]:
        """Return the parts that belong to `part`, or only those of a `kind` such as "table"."""
        links = self._get_relationships(part)
        return [link.target for link in links if kind in (None, posixpath.basename(link.Type))]

    def get_related_trees(self, part: str, kind: str) -> list[Element]:
        """Return the root element of each part of that `kind` that belongs to `part`."""
        return list(map(self.get_tree, self.find_related_parts(part, kind)))

    def _get_relationships(self, part: str) -> list[Relationship]:
        """Return the relationships of `part`. They are cached, as each hyperlink may have one."""
        if part not in self._relationship_cache:
            path = get_rels_path(part)
            links = get_dependents(self.archive, path) if path in self else []
            self._relationship_cache[part] = [link for link in links if link.target in self]
        return self._relationship_cache[part]

    def get_sheet_parts(self) -> dict[str, str]:
        """Return each sheet's part by its title, in the order of the tabs."""
        parts = {link.id: link.target for link in self._get_relationships(self.workbook_part)}
        entries = self.workbook.iterfind("{*}sheets/{*}sheet")
        return {entry.get("name"): parts.get(entry.get(RELATIONSHIP_ID), "") for entry in entries}

    def find_reachable_parts(self, part: str) -> list[str]:
        """Return `part` and all that belongs to it at any depth, such as drawings and charts."""
        parts = [part] if part in self else []
        for name in parts:
            parts.extend(other for other in self.find_related_parts(name) if other not in parts)
        return parts

    def replace_part(self, part: str, content: bytes) -> None:
        """Set the content of `part`, which may be new."""
        self._names[part], self._replaced_parts[part] = None, content

    def request_recalculation(self) -> None:
        """Make Excel recalculate on opening, since stored results may be out of date.

        The calculation chain is removed: Excel rebuilds a missing one, but rejects a stale one.
        """
        ensure_child(self.workbook, "calcPr").set("fullCalcOnLoad", "1")
        for part in self.find_related_parts(self.workbook_part, "calcChain"):
            del self._names[part]
            file_name = posixpath.basename(part)
            for root, key in [(self.relationships, "Target"), (self.content_types, "PartName")]:
                root[:] = [e for e in root if posixpath.basename(e.get(key, "")) != file_name]

    def save(self, stream: BinaryIO) -> None:
        """Write a copy of the archive with all changes."""
        trees = {part: serialize(root) for part, (root, _) in self._trees.items()}
        changed = {part: xml for part, xml in trees.items() if xml != self._trees[part][1]}
        changed |= self._replaced_parts
        with ZipFile(stream, "w", ZIP_DEFLATED) as output:
            for part in self._names:
                if part in changed:
                    output.writestr(part, changed[part])
                else:
                    with self.archive.open(part) as reader, output.open(part, "w") as writer:
                        shutil.copyfileobj(reader, writer)


def serialize(root: Element) -> bytes:
    """Return the XML document of `root`."""
    return etree.tostring(root, encoding="UTF-8", xml_declaration=True, standalone=True)


def get_tag(element: Element) -> str:
    """Return the tag of `element` without its namespace."""
    return element.tag.rpartition("}")[2]


def add_child(parent: Element, tag: str, **attributes: str) -> Element:
    """Append a new element to `parent`, in the same namespace, and return it."""
    return etree.SubElement(parent, parent.tag[: parent.tag.find("}") + 1] + tag, attributes)


def insert_child(root: Element, tag: str, **attributes: str) -> Element:
    """Insert a new child into a part's `root`, where the schema requires it, and return it."""
    order = _CHILD_ORDER[get_tag(root)].split()
    preceding = root.iterchildren(*(f"{{*}}{name}" for name in order[: order.index(tag) + 1]))
    index = max((root.index(element) + 1 for element in preceding), default=0)
    root.insert(index, element := add_child(root, tag, **attributes))
    return element


def ensure_child(root: Element, tag: str) -> Element:
    """Return the child `tag` of a part's `root`, and insert it if it is missing."""
    element = root.find(f"{{*}}{tag}")
    return insert_child(root, tag) if element is None else element


def remove_element(element: Element) -> None:
    """Remove `element`, and any ancestor left empty, which Excel would report as corruption."""
    parent = element.getparent()
    parent.remove(element)
    if "count" in parent.attrib:
        parent.set("count", str(len(parent)))
    if not len(parent):
        remove_element(parent)
