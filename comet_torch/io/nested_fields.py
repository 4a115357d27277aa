"""The fields of JSON objects and Arrow structs, which are read as columns called `parent.child`."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

#: A top-level column's name, followed by the keys down to the field.
type FieldPath = tuple[str, ...]

#: A record with more fields is a mapping, such as word counts or a vector, and is not flattened.
MAX_FIELD_COUNT = 100


def join_path(path: FieldPath) -> str:
    """Return the column name of the field at `path`."""
    return ".".join(path)


def get_parents(path: FieldPath) -> list[str]:
    """Return the column name of each record above the field at `path`."""
    return [join_path(path[:end]) for end in range(1, len(path))]


def iterate_record(record: dict[str, Any], path: FieldPath) -> Iterator[tuple[FieldPath, Any]]:
    """Yield the path and the value of each leaf field below `record`, which is at `path`."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from iterate_record(value, (*path, key))
        else:
            yield (*path, key), value


def set_record_field(record: dict[str, Any], path: FieldPath, value: Any) -> None:
    """Set the field at `path`, and create its parent records where they are null or missing."""
    for key in path[:-1]:
        if record.get(key) is None:
            record[key] = {}
        if not isinstance(record := record[key], dict):
            raise ValueError(f"{join_path(path)!r} cannot be written where {key!r} is no record")
    record[path[-1]] = value


def flatten_struct(column: pa.ChunkedArray, path: FieldPath) -> dict[FieldPath, pa.ChunkedArray]:
    """Return the values of each leaf field below the struct `column`, which is at `path`."""
    if not pa.types.is_struct(column.type):
        return {path: column}
    leaves: dict[FieldPath, pa.ChunkedArray] = {}
    for field, values in zip(column.type, column.flatten(), strict=True):
        leaves |= flatten_struct(values, (*path, field.name))
    return leaves


def replace_struct_field(column: pa.StructArray, keys: FieldPath, values: pa.Array) -> pa.Array:
    """Return `column` with `values` in the field that `keys` lead to."""
    fields, index = list(column.type), column.type.get_field_index(keys[0])
    children = list(map(column.field, range(len(fields))))
    if keys[1:]:
        values = replace_struct_field(column.flatten()[index], keys[1:], values)
    fields[index], children[index] = fields[index].with_type(values.type), values
    null_mask = pc.and_(column.is_null(), values.is_null())
    return pa.StructArray.from_arrays(children, fields=fields, mask=null_mask)
