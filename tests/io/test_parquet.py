"""Spark and pandas can read a Parquet output."""

import json
from datetime import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from comet_torch.io.formats import read_chunks
from comet_torch.io.input_table import build_table
from comet_torch.io.options import ReadOptions
from comet_torch.io.raw_table import read_raw_table
from comet_torch.io.sheet import SheetUpdate
from tests.sample_files import write_table

SPARK_KEY = b"org.apache.spark.sql.parquet.row.metadata"
ADDED_COLUMNS = {"comet_label": pa.array(["a", "b"]), "comet_confidence": pa.array([1.0, 0.5])}


def write_labeled_copy(path, labels):
    table = build_table(read_raw_table(path, "churn", ReadOptions())).with_labels(labels)
    write_table(table, output := path.with_name("out.parquet"), ADDED_COLUMNS)
    return output


def test_write_with_spark_schema_lists_new_columns_and_keeps_old(tmp_path):
    fields = [
        {"name": "x", "type": "long", "nullable": False, "metadata": {"comment": "size"}},
        {"name": "churn", "type": "long", "nullable": True, "metadata": {}},
    ]
    metadata = {
        SPARK_KEY: json.dumps({"type": "struct", "fields": fields}),
        "parquet.avro.schema": "{}",
    }
    table = pa.table({"x": [1, 2], "churn": pa.nulls(2, pa.int64())}, metadata=metadata)
    pq.write_table(table, tmp_path / "t.parquet")
    output_metadata = pq.read_metadata(
        write_labeled_copy(tmp_path / "t.parquet", {0: "a"})
    ).metadata
    first, *others = json.loads(output_metadata[SPARK_KEY])["fields"]
    assert first == fields[0]
    assert [(field["name"], field["type"]) for field in others] == [
        ("churn", "string"),
        ("comet_label", "string"),
        ("comet_confidence", "double"),
    ]
    assert b"parquet.avro.schema" not in output_metadata


@pytest.mark.parametrize("year", [1950, 2024, 9999])
def test_write_with_int96_timestamps_avoids_nanosecond_type(tmp_path, year):
    timestamps = [datetime(year, 1, 2, 3, 4, 5, 6), None]
    table = pa.table({"at": timestamps, "all": [timestamps, []], "churn": ["a", None]})
    pq.write_table(
        table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False
    )
    output = pq.ParquetFile(write_labeled_copy(tmp_path / "t.parquet", {}))
    assert "nanoseconds" not in str(output.schema)
    assert output.read(table.column_names).to_pydict() == table.to_pydict()


@pytest.mark.parametrize("dtype", ["Int64", "Float64", "boolean", "datetime64[ns]", "object"])
def test_write_with_changed_column_type_is_readable_by_pandas(tmp_path, dtype):
    blank = pd.Series([None, None], dtype=dtype)
    frame = pd.DataFrame({"x": [1, 2], "churn": blank, "comet_label": blank}).set_axis([7, 3])
    frame.to_parquet(tmp_path / "t.parquet")
    output = pd.read_parquet(write_labeled_copy(tmp_path / "t.parquet", {0: "yes"}))
    assert output.loc[7].tolist() == [1, "yes", "a", 1.0]


def test_write_with_integer_column_names_is_readable_by_pandas(tmp_path):
    pd.DataFrame([[1, "a"], [2, None]], columns=[5, 6]).to_parquet(tmp_path / "t.parquet")
    write_table(
        build_table(read_raw_table(tmp_path / "t.parquet", "6", ReadOptions())),
        tmp_path / "o",
        ADDED_COLUMNS,
    )
    assert pd.read_parquet(tmp_path / "o").columns.tolist() == ["5", "6", *ADDED_COLUMNS]


def test_write_with_ordered_categorical_target_keeps_order(tmp_path):
    target = pd.Categorical(["high", None], ["low", "middle", "high"], ordered=True)
    pd.DataFrame({"x": [1, 2], "churn": target}).to_parquet(tmp_path / "t.parquet")
    assert (
        pd.read_parquet(write_labeled_copy(tmp_path / "t.parquet", {1: "low"}))["churn"].dtype
        == target.dtype
    )


@pytest.mark.parametrize("codec", ["ZSTD", "GZIP", "LZ4", "NONE"])
def test_write_with_compressed_input_keeps_codec(tmp_path, codec):
    path, output = tmp_path / "t.parquet", tmp_path / "output.parquet"
    pq.write_table(pa.table({"x": [1, 2], "churn": ["a", "b"]}), path, compression=codec)
    expected = pq.read_metadata(path).row_group(0).column(0).compression
    whole_file = [read_raw_table(path, "churn", ReadOptions()).sheet]
    for sheets in (whole_file, read_chunks(path, "x", ReadOptions(), 1000)):
        with output.open("wb") as stream:
            for sheet in sheets:
                sheet.write(stream, SheetUpdate({"new": pa.array([1, 2])}, None, "", [], 0))
        group = pq.read_metadata(output).row_group(0)
        assert {group.column(index).compression for index in range(3)} == {expected}
