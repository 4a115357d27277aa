"""Targets whose labels are one-item lists, as Label Studio and doccano export them.

The rest of the package sees plain labels. A new label is put into a list again when it is written.
"""

import ast
import json
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from comet_torch.io.sheet import NESTED, Sheet, SheetUpdate, replace_cells
from comet_torch.preprocessing.cells import match_pattern, match_value, trim_cells
from comet_torch.preprocessing.labels import get_single_label

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
#: Groups: the opening, the items and the closing. Label Studio puts the list under "choices".
_LIST = re.compile(r"""((?:\{\s*["']choices["']\s*:\s*)?\[)\s*(.*?)\s*(\]\s*\}?)""", re.S)
_ITEM = re.compile(rf"{_QUOTED}|[^\s,][^,]*")
_NUMBER_OR_BOOLEAN = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?|true|false")
_NULL_ITEMS = ("null", "None", "nan")

#: Returns the target cells, with their lists, for an array of plain labels.
type _LabelWrapper = Callable[[pa.Array], pa.Array]


def unwrap_label_lists(sheet: Sheet, target_index: int, classes: Collection[str]) -> Sheet:
    """Return `sheet` with one plain label or none in each target cell.

    A cell that is one of `classes` is a label, even if it looks like a list.
    """
    column = sheet.columns[target_index]
    if isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return _unwrap_arrow_lists(sheet, target_index)
    is_nested = sheet.excluded_columns.get(target_index) == NESTED
    if is_nested and column.type != pa.string():
        raise _create_nested_error(sheet, target_index, pc.index(column.is_valid(), True).as_py())
    distinct = trim_cells(column.unique())
    bracketed = set(distinct.filter(match_pattern(distinct, r"^[\[{]")).to_pylist()) - set(classes)
    lists = {cell: match for cell in sorted(bracketed) if (match := _LIST.fullmatch(cell))}
    if not is_nested and not any(_is_unambiguous_list(match[2]) for match in lists.values()):
        return sheet
    encoded = trim_cells(column).dictionary_encode()
    labels, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    for code, cell in enumerate(labels):
        if cell in bracketed:
            row_index = int((codes == code).argmax())
            items = _ITEM.findall(lists[cell][2]) if cell in lists else [cell]
            if any(item[0] in "[{" for item in items):
                raise _create_nested_error(sheet, target_index, row_index)
            names = [_unquote(item.strip()) for item in items if item not in _NULL_ITEMS]
            labels[code] = get_single_label(names, sheet.format_row_location(row_index)) or ""
    if not lists:
        return sheet
    example = max(lists.values(), key=lambda match: (match[2].startswith("'"), bool(match[2])))

    def wrap_labels(new_labels: pa.Array) -> pa.Array:
        cells = [_format_list(label, example) for label in trim_cells(new_labels).to_pylist()]
        return pa.array(cells, pa.string())

    plain_labels = pa.array(labels, pa.string()).take(codes)
    return _replace_target(sheet, target_index, plain_labels, wrap_labels)


def _is_unambiguous_list(items: str) -> bool:
    """Return whether `[items]` must be a list, as `[]`, `['a']` and `[3]` must.

    `[0, 10]` may be a range, and `[other]` a class name.
    """
    return not items or items[0] in "'\"" or items.isdigit()


def _unquote(item: str) -> str:
    """Return the value of `item` if it is a JSON or Python string literal, or else `item`."""
    if not re.fullmatch(_QUOTED, item):
        return item
    with suppress(ValueError, SyntaxError):
        text = json.loads(item) if item[0] == '"' else ast.literal_eval(item)
        return str(text.encode(errors="replace").decode())
    return item[1:-1]


def _format_list(label: str, example: re.Match[str]) -> str:
    """Return `label` in a list, quoted as in `example`: as Python does, as JSON does, or not."""
    opening, items, closing = example.groups()
    if not label or (_NUMBER_OR_BOOLEAN.fullmatch(label) and _NUMBER_OR_BOOLEAN.fullmatch(items)):
        return f"{opening}{label}{closing}"
    item = repr(label) if items.startswith("'") else json.dumps(label, ensure_ascii=False)
    return f"{opening}{item}{closing}"


def _unwrap_arrow_lists(sheet: Sheet, target_index: int) -> Sheet:
    """Return `sheet` with the only item of each list in its target, which has a list type."""
    lists = sheet.columns[target_index].combine_chunks()
    items, lengths = lists.flatten(), pc.list_value_length(lists).fill_null(0).to_numpy()
    if pa.types.is_nested(items.type) or "binary" in str(items.type):
        raise _create_nested_error(sheet, target_index, int((lengths > 0).argmax()))
    for row_index in np.flatnonzero(lengths > 1).tolist():  # Raises if the labels differ.
        get_single_label(lists[row_index].as_py(), sheet.format_row_location(row_index))

    def wrap_labels(new_labels: pa.Array) -> pa.Array:
        cells = [[] if label in (None, "") else [label] for label in new_labels.to_pylist()]
        has_same_type = new_labels.type == items.type
        return pa.array(cells, lists.type if has_same_type else pa.list_(new_labels.type))

    first_indices = pa.array(lengths.cumsum() - lengths, mask=lengths == 0)
    return _replace_target(sheet, target_index, items.take(first_indices), wrap_labels)


def _create_nested_error(sheet: Sheet, target_index: int, row_index: int) -> ValueError:
    """Return the error for a target cell that cannot be reduced to a plain label."""
    return ValueError(
        f"the target {sheet.header[target_index]!r} holds records, bytes or lists of lists "
        f"({sheet.format_row_location(max(row_index, 0))}); give each row one plain label"
    )


def _replace_target(sheet: Sheet, index: int, labels: pa.Array, wrapper: _LabelWrapper) -> Sheet:
    """Return `sheet` with `labels` in column `index`. Writing it wraps the labels that changed."""

    def write(stream: BinaryIO, update: SheetUpdate) -> None:
        if (new_labels := update.columns.get(update.target)) is not None:
            row_indices = np.flatnonzero(~match_value(trim_cells(new_labels), trim_cells(labels)))
            cells = wrapper(new_labels.take(row_indices))
            original = sheet.columns[index].combine_chunks().cast(cells.type)
            column = replace_cells(original, row_indices, cells)
            update = replace(update, columns=update.columns | {update.target: column})
        sheet.write(stream, update)

    columns = [*sheet.columns[:index], pa.chunked_array([labels]), *sheet.columns[index + 1 :]]
    excluded = {i: reason for i, reason in sheet.excluded_columns.items() if i != index}
    return replace(sheet, columns=columns, excluded_columns=excluded, write=write)
