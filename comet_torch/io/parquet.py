"""Reading and writing Parquet, keeping column types, compression and other programs' metadata."""

import json
import statistics
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from comet_torch.io import nested_fields
from comet_torch.io.column_names import assign_column_indices, find_columns
from comet_torch.io.nested_fields import FieldPath, join_path
from comet_torch.io.sheet import IGNORED, NESTED, Sheet, SheetUpdate, check_size

_COLUMN_BUFFER_BYTES = 1 << 16
_CODECS = frozendict(UNCOMPRESSED="none", GZIP="gzip", BROTLI="brotli", LZ4="lz4", ZSTD="zstd")
_PANDAS_KEY, _SPARK_KEY = b"pandas", b"org.apache.spark.sql.parquet.row.metadata"
# Without these metadata keys, their readers fall back on the Parquet schema.
_DROPPED_KEYS = (b"parquet.avro.schema", b"avro.schema", b"iceberg.schema")
_SPARK_TYPES = frozendict(
    {pa.string(): "string", pa.large_string(): "string", pa.bool_(): "boolean"}
    | {pa.int8(): "byte", pa.int16(): "short", pa.int32(): "integer", pa.int64(): "long"}
    | {pa.float32(): "float", pa.float64(): "double"}
)


def read_parquet(content: bytes, target: str) -> Sheet:
    """Read a Parquet file. `target` may be a field of a struct."""

    def write_table(stream: BinaryIO, table: pa.Table) -> None:
        pq.write_table(table, stream, compression=codec, use_deprecated_int96_timestamps=use_int96)

    with _translate_arrow_errors():
        file = pq.ParquetFile(pa.BufferReader(content))
        check_size(file.metadata.num_rows, len(file.schema_arrow))
        codec = _get_codec(file)
        table, use_int96 = _read_exact_table(file, content)
        return _build_sheet(table, 1, write_table, target)


def read_parquet_chunks(source: BinaryIO, row_count: int) -> Iterator[Sheet]:
    """Yield chunks of `row_count` rows. Each one's `write` continues the previous one's output.

    The output is finished when the generator ends or is closed.
    """
    writer: pq.ParquetWriter | None = None

    def write_table(stream: BinaryIO, table: pa.Table) -> None:
        nonlocal writer
        if writer is None:
            writer = pq.ParquetWriter(stream, table.schema, compression=_get_codec(file))
            cleanup.callback(writer.close)
        writer.write_table(table)

    with ExitStack() as cleanup, _translate_arrow_errors():
        file = pq.ParquetFile(source, buffer_size=_COLUMN_BUFFER_BYTES, pre_buffer=False)
        if _has_int96(file):  # Only the whole file shows how these can be written back.
            source.seek(0)
            yield read_parquet(source.read(), target="")
            return
        row_number = 1
        for batch in file.iter_batches(row_count):
            table = pa.Table.from_batches([batch], file.schema_arrow)
            yield _build_sheet(table, row_number, write_table)
            row_number += len(batch)


@contextmanager
def _translate_arrow_errors() -> Iterator[None]:
    """Raise ValueError in place of the errors that a damaged file causes."""
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"it is not a Parquet file, or is damaged ({error})") from error


def _has_int96(file: pq.ParquetFile) -> bool:
    """Return whether `file` has the legacy INT96 timestamps of Spark and Hive."""
    return any(leaf.physical_type == "INT96" for leaf in file.schema)


def _get_codec(file: pq.ParquetFile) -> str:
    """Return the codec that most of the file's columns have, by the name that Arrow writes."""
    groups = map(file.metadata.row_group, range(min(1, file.metadata.num_row_groups)))
    names = [group.column(i).compression for group in groups for i in range(group.num_columns)]
    return _CODECS.get(statistics.mode(names or [""]), "snappy")


def _build_sheet(
    table: pa.Table, first_row_number: int, write_table: Callable[..., None], target: str = ""
) -> Sheet:
    """Return the sheet of `table`, which calls `write_table(stream, updated_table)` to write."""
    fields = _extract_fields(table, target)
    # Few of Arrow's functions accept string views.
    columns = [*table.columns, *fields.values()]
    columns = [c.cast(pa.large_string()) if c.type == pa.string_view() else c for c in columns]
    index_names = (table.schema.pandas_metadata or {}).get("index_columns", [])
    excluded = {i: NESTED for i, column in enumerate(columns) if _is_opaque(column.type)}
    excluded |= {i: IGNORED for i, name in enumerate(table.column_names) if name in index_names}
    return Sheet(
        [*table.column_names, *map(join_path, fields)],
        columns,
        first_row_number + np.arange(len(table)),
        lambda stream, update: write_table(stream, _apply_update(table, update)),
        is_free_form=False,
        excluded_columns=excluded,
        field_paths=dict(enumerate(fields, table.num_columns)),
    )


def _extract_fields(table: pa.Table, target: str) -> dict[FieldPath, pa.ChunkedArray]:
    """Return the fields of the structs that have a readable field, or that contain `target`."""
    fields: dict[FieldPath, pa.ChunkedArray] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_struct(column.type):
            leaves = nested_fields.flatten_struct(column, (name,))
            is_readable = not all(_is_opaque(values.type) for values in leaves.values())
            has_target = bool(find_columns(list(map(join_path, leaves)), target))
            if len(leaves) <= nested_fields.MAX_FIELD_COUNT and (is_readable or has_target):
                fields |= leaves
    return fields


def _is_opaque(data_type: pa.DataType) -> bool:
    """Return whether values of `data_type` cannot be features: nested, binary or an extension."""
    is_extension = isinstance(data_type, pa.BaseExtensionType)
    return pa.types.is_nested(data_type) or "binary" in str(data_type) or is_extension


def _read_exact_table(file: pq.ParquetFile, content: bytes) -> tuple[pa.Table, bool]:
    """Return the table with exact timestamps, and whether to write those as INT96 again.

    Arrow reads INT96 as nanoseconds, which overflow beyond the year 2262, and which Spark reads in
    no other form. Arrow writes all timestamps as INT96 or none; without it, microseconds are used.
    """
    table = file.read()
    if not _has_int96(file):
        return table, False
    us_table = pq.ParquetFile(pa.BufferReader(content), coerce_int96_timestamp_unit="us").read()
    has_other_timestamps = any(leaf.logical_type.type == "TIMESTAMP" for leaf in file.schema)
    has_overflow = has_nanoseconds = False
    for index, ns_column in enumerate(table.columns):
        us_column = us_table.column(index)
        if ns_column.type == us_column.type:
            continue
        needs_nanoseconds = not us_column.cast(ns_column.type, safe=False).equals(ns_column)
        has_nanoseconds |= needs_nanoseconds
        if ns_column.cast(us_column.type, safe=False).equals(us_column):
            continue
        if needs_nanoseconds:
            raise ValueError(
                f"column {table.field(index).name!r} has both nanoseconds and far dates, which "
                "cannot be written back exactly; save it with timestamps in microseconds"
            )
        table, has_overflow = table.set_column(index, us_table.field(index), us_column), True
    use_int96 = has_nanoseconds or not (has_overflow or has_other_timestamps)
    return table if use_int96 else us_table, use_int96


def _apply_update(table: pa.Table, update: SheetUpdate) -> pa.Table:
    """Return `table` with the columns of `update`, and with metadata that describes them."""
    columns, old_schema, target = dict(update.columns), table.schema, update.target
    paths = list(_extract_fields(table, target))
    is_top_level = target not in columns or find_columns(old_schema.names, target)
    if not is_top_level and (indices := find_columns(list(map(join_path, paths)), target)):
        parent, keys = paths[indices[0]][0], paths[indices[0]][1:]
        struct = table[parent].combine_chunks()
        columns[parent] = nested_fields.replace_struct_field(struct, keys, columns.pop(target))
    written_names = set()
    for name, index in assign_column_indices(old_schema.names, columns).items():
        if index < len(old_schema):
            table = table.set_column(index, old_schema.names[index], columns[name])
        else:
            table = table.add_column(index, name, columns[name])
        written_names.add(table.field(index).name)
    written_fields = [field for field in table.schema if field.name in written_names]
    return table.replace_schema_metadata(_update_metadata(old_schema, written_fields) or None)


def _update_metadata(schema: pa.Schema, fields: list[pa.Field]) -> dict[bytes, bytes]:
    """Return the metadata of `schema`, updated for the added or replaced `fields`.

    pandas and Spark store their own description of the columns, and trust it over the schema.
    """
    stored = schema.metadata or {}
    metadata = {key: value for key, value in stored.items() if key not in _DROPPED_KEYS}
    for key, update in [(_PANDAS_KEY, _update_pandas_entry), (_SPARK_KEY, _update_spark_entry)]:
        # An entry that cannot be updated is dropped, which is better than a stale one.
        with suppress(LookupError, TypeError, ValueError):
            entry = json.loads(metadata.pop(key))
            update(entry, schema, fields)
            metadata[key] = json.dumps(entry).encode()
    return metadata


def _update_pandas_entry(entry: dict[str, Any], schema: pa.Schema, fields: list[pa.Field]) -> None:
    """Reset the dtypes that pandas would cast the retyped `fields` and the column names to."""
    old_types = dict(zip(schema.names, schema.types, strict=True))
    retyped_names = {field.name for field in fields if old_types.get(field.name) != field.type}
    for column in entry["columns"]:
        if column.get("field_name", column["name"]) in retyped_names:
            column |= {"pandas_type": "object", "numpy_type": "object", "metadata": None}
    if [level["pandas_type"] for level in entry.get("column_indexes", [])] != ["unicode"]:
        entry["column_indexes"] = []


def _update_spark_entry(entry: dict[str, Any], schema: pa.Schema, fields: list[pa.Field]) -> None:
    """List `fields` in `entry`, since Spark shows only the columns that are listed there."""
    columns = {column["name"]: column for column in entry["fields"]}
    used_types = {old.type: columns[old.name]["type"] for old in schema if old.name in columns}
    for field in fields:
        column = columns.setdefault(field.name, {"name": field.name, "metadata": {}})
        column |= {"type": _to_spark_type(field.type, used_types), "nullable": True}
    entry["fields"] = list(columns.values())


def _to_spark_type(data_type: pa.DataType, used_types: dict[pa.DataType, Any]) -> Any:
    """Return Spark's form of `data_type`. `used_types` has those of the file's own columns."""
    if pa.types.is_dictionary(data_type):
        return _to_spark_type(data_type.value_type, used_types)
    if pa.types.is_list(data_type):
        element_type = _to_spark_type(data_type.value_type, used_types)
        return {"type": "array", "elementType": element_type, "containsNull": True}
    return _SPARK_TYPES.get(data_type) or used_types[data_type]
