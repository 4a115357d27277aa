"""Reading and writing JSON Lines, one object per line. simplejson keeps every digit of a number."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cache, partial
from typing import Any, BinaryIO

import simplejson

from comet_torch.io import nested_fields, sheet
from comet_torch.io.charset import detect_certain_encoding, open_text
from comet_torch.io.column_names import assign_column_indices, find_columns
from comet_torch.io.nested_fields import MAX_FIELD_COUNT, FieldPath, join_path
from comet_torch.io.sheet import NESTED, Sheet, SheetUpdate

_INTEGER = re.compile("0|-?[1-9][0-9]*")
_encode_json = simplejson.JSONEncoder(ensure_ascii=False, allow_nan=True).encode

#: A line number, and the object on that line.
type _NumberedObject = tuple[int, dict[str, Any]]


def read_jsonl(content: bytes, target: str, encoding: str | None) -> Sheet:
    """Read a JSON Lines file. A record called `target` is not flattened.

    `encoding` is the user's --encoding, if any.
    """
    encoding = detect_certain_encoding(content, encoding)
    return _build_sheet(partial(_iterate_objects, content, encoding), target)


def read_jsonl_chunks(source: BinaryIO, encoding: str | None, row_count: int) -> Iterator[Sheet]:
    """Yield chunks of `row_count` rows. Each has columns only for the keys of its own lines."""
    encoding = detect_certain_encoding(source, encoding)
    for chunk, _ in sheet.iterate_chunks(_iterate_objects(source, encoding), row_count):
        yield _build_sheet(partial(iter, chunk), target="")


class _ObjectFlattener:
    """Turns objects into rows of text, with a column for each key and each field of a record."""

    def __init__(self, target: str) -> None:
        self.column_indices: dict[FieldPath, int] = {}
        self.nested_paths: set[FieldPath] = set()
        #: The target's numbers and booleans, by their text.
        self.label_values: dict[str, Any] = {}
        self.is_target = cache(lambda path: bool(find_columns([join_path(path)], target)))
        self._field_counts: Counter[str] = Counter()

    def flatten_object(self, fields: dict[str, Any]) -> list[str]:
        """Return one cell for each column that is known so far."""
        cells: dict[int, str] = {}
        for key, value in fields.items():
            self._add_cell(cells, (key,), value)
            if isinstance(value, dict) and not self.is_target((key,)):
                for path, leaf in nested_fields.iterate_record(value, (key,)):
                    if path not in self.column_indices:
                        self._field_counts[key] += 1
                    if self._field_counts[key] > MAX_FIELD_COUNT:
                        break
                    self._add_cell(cells, path, leaf)
        return [cells.get(index, "") for index in range(len(self.column_indices))]

    def _add_cell(self, cells: dict[int, str], path: FieldPath, value: Any) -> None:
        """Add the text of `value` to `cells`, in the column of `path`."""
        if is_nested := isinstance(value, list | dict):
            self.nested_paths.add(path)
        text = _encode_json(value) if is_nested else sheet.format_stored_value(value)
        cells[self.column_indices.setdefault(path, len(self.column_indices))] = _to_valid_text(text)
        if self.is_target(path):
            items = value if isinstance(value, list) else [value]
            numbers = (item for item in items if isinstance(item, int | float | Decimal))
            self.label_values |= {sheet.format_stored_value(number): number for number in numbers}

    def select_paths(self) -> list[FieldPath]:
        """Return the top-level keys, then the fields of the records that have a readable field."""
        fields = [path for path in self.column_indices if len(path) > 1]
        parents = {p[0] for p in fields if p not in self.nested_paths or self.is_target(p)}
        parents -= {key for key, count in self._field_counts.items() if count > MAX_FIELD_COUNT}
        top_level = [path for path in self.column_indices if len(path) == 1]
        return top_level + [path for path in fields if path[0] in parents]


def _build_sheet(get_objects: Callable[[], Iterator[_NumberedObject]], target: str) -> Sheet:
    """Return the sheet of the objects from `get_objects`, which is called again to write them."""
    flattener = _ObjectFlattener(target)
    rows = ((number, flattener.flatten_object(fields)) for number, fields in get_objects())
    all_columns, line_numbers = sheet.build_columns(rows, 1)
    paths, label_values = flattener.select_paths(), flattener.label_values
    header = list(map(join_path, paths))
    columns = [all_columns[flattener.column_indices[path]] for path in paths]

    def write(stream: BinaryIO, update: SheetUpdate) -> None:
        if label_values and all(type(label) is int for label in label_values.values()):
            # Among integer labels, a new class is written as an integer too.
            label_values.update({c: int(c) for c in update.classes if _INTEGER.fullmatch(c)})
        new_cells, old_labels = {}, {}
        for name, index in assign_column_indices(header, update.columns).items():
            path = paths[index] if index < len(paths) else (name,)
            new_cells[path] = update.columns[name].to_pylist()
            if flattener.is_target(path):
                old_labels[path] = columns[index].to_pylist() if index < len(paths) else None
        for row_index, (_, fields) in enumerate(get_objects()):
            for path, cells in new_cells.items():
                value, is_target = cells[row_index], path in old_labels
                if is_target and value == (old[row_index] if (old := old_labels[path]) else ""):
                    continue
                if is_target and path in flattener.nested_paths:
                    value = simplejson.loads(value, use_decimal=True)
                elif isinstance(value, str):
                    value = label_values.get(value, value)
                nested_fields.set_record_field(fields, path, value)
            # An unpaired surrogate, as in a truncated text, is written as its escape again.
            stream.write(f"{_encode_json(fields)}\n".encode(errors="backslashreplace"))

    return Sheet(
        list(map(_to_valid_text, header)),
        columns,
        line_numbers,
        write,
        row_unit="line",
        is_free_form=False,
        excluded_columns={i: NESTED for i, p in enumerate(paths) if p in flattener.nested_paths},
        field_paths={index: path for index, path in enumerate(paths) if len(path) > 1},
    )


def _to_valid_text(text: str) -> str:
    """Return `text` with "?" for each unpaired surrogate, which Arrow cannot store."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _iterate_objects(source: bytes | BinaryIO, encoding: str) -> Iterator[_NumberedObject]:
    """Yield the object on each line that is not blank."""
    parser = simplejson.JSONDecoder(parse_float=Decimal, allow_nan=True, object_pairs_hook=_to_dict)
    advice = "write one whole object on each line"
    with open_text(source, encoding) as stream:
        for number, line in enumerate(stream, 1):
            if not line.strip():
                continue
            try:
                fields = parser.decode(line)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", error)
                raise ValueError(f"line {number} is not valid JSON ({cause}); {advice}") from error
            if not isinstance(fields, dict):
                raise ValueError(f"line {number} is not a JSON object; {advice}")
            yield number, fields


def _to_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return `pairs` as a dict, or raise ValueError if a key is repeated."""
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return fields
