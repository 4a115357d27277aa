"""Parquet, ARFF, JSON Lines and gzip, and the behavior that all formats share."""

import gzip
import json
from datetime import date, datetime
from decimal import Decimal

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from comet_torch.training.datasets import Folder
from tests.sample_files import (
    get_output_labels,
    make_customers,
    read_with_flags,
    run_label_command,
    write_table,
)


def test_parquet_round_trip_keeps_column_types(tmp_path):
    original = pa.table(
        {
            "price": [Decimal("1.50"), Decimal("2.25"), None],
            "day": [date(2024, 1, 2)] * 3,
            "tags": [[1], [], None],
            "churn": pa.array([1, -1, None], pa.int8()),
        }
    )
    pq.write_table(original, tmp_path / "table.parquet")
    table = read_with_flags(tmp_path / "table.parquet")
    assert table.features.iloc[0].tolist() == [1.5, pd.Timestamp(2024, 1, 2)]
    assert table.excluded_columns == {"tags": "nested"}
    write_table(
        table, tmp_path / "out.parquet", {"new": table.raw.cast_to_target_type(["1", "-1", "-1"])}
    )
    expected = original.append_column("new", pa.array([1, -1, -1], pa.int8()))
    assert pq.read_table(tmp_path / "out.parquet").equals(expected)


@pytest.mark.parametrize("dtype", ["category", "boolean", "float64", "str"])
def test_parquet_round_trip_keeps_pandas_target_type_and_index(tmp_path, dtype):
    target = pd.Series([1, 0, None], dtype="Int64").astype(dtype)
    pd.DataFrame({"x": [1, 2, 3], "churn": target}).set_axis([7, 3, 9]).to_parquet(
        tmp_path / "t.pq"
    )
    table = read_with_flags(tmp_path / "t.pq")
    assert list(table.features) == ["x"]
    write_table(table, tmp_path / "out.pq", {"new": get_output_labels(table)})
    output = pd.read_parquet(tmp_path / "out.pq")
    assert output["new"].dropna().to_dict() == {7: target[0], 3: target[1]}


def test_arff_round_trip_keeps_cells_and_nominal_columns(tmp_path):
    path = tmp_path / "table.arff"
    path.write_text(
        "% comment\n@relation r\n@attribute 'the size' REAL\n@attribute kind {1,2}\n"
        '@attribute day date "yyyy-MM-dd"\n@attribute churn {a,b}\n@data\n'
        "0.10,1,2024-01-02,a\n?,2,2024-01-03,b\n{0 3,2 2024-01-04,3 ?}\n"
    )
    table = read_with_flags(path)
    assert [dtype.kind for dtype in table.features.dtypes] == ["f", "O", "M"]
    write_table(table, tmp_path / "out.csv", {"new": get_output_labels(table)})
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        "the size,kind,day,churn,new",
        "0.10,1,2024-01-02,a,a",
        "?,2,2024-01-03,b,b",
        "3,1,2024-01-04,?,",
    ]


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet", ".arff", ".ods", ".jsonl", ".csv.gz"])
def test_read_table_with_wrong_suffix_raises(tmp_path, suffix):
    path = tmp_path / f"table{suffix}"
    path.write_text("x,churn\n1,a\n")
    with pytest.raises(ValueError, match=f"table{suffix}"):
        read_with_flags(path)


@pytest.mark.parametrize(
    "timestamps",
    [
        pa.array([datetime(9999, 12, 31), datetime(1, 1, 1), datetime(2020, 1, 2, 3, 4, 5, 6)]),
        pa.array([1, 10**18 + 1, None], pa.timestamp("ns")),
    ],
    ids=["far dates", "nanoseconds"],
)
def test_parquet_round_trip_keeps_int96_timestamps_exact(tmp_path, timestamps):
    original = pa.table({"until": timestamps, "churn": ["a", "b", None]})
    pq.write_table(
        original, tmp_path / "t.pq", use_deprecated_int96_timestamps=True, store_schema=False
    )
    write_table(read_with_flags(tmp_path / "t.pq"), tmp_path / "out.pq", {})
    assert pq.read_table(tmp_path / "out.pq").equals(original)


def test_read_table_with_string_view_target_reads_labels(tmp_path):
    views = pa.array(["a", "b", None], pa.string_view())
    pq.write_table(pa.table({"x": views, "churn": views}), tmp_path / "t.pq")
    assert get_output_labels(read_with_flags(tmp_path / "t.pq")).to_pylist() == ["a", "b", None]


ARFF_TEMPLATE = '@relation r\n@attribute\tx\tnumeric\n@attribute day date "{}"\n'
ARFF_TEMPLATE += "@attribute churn {{a,b}}\n@data\n{}"


@pytest.mark.parametrize(
    ("date_format", "rows"),
    [
        ("dd/MM/yyyy", "1,01/02/2024,a\n2,03/04/2024,b\n"),
        ("MM/dd/yyyy", "1\t02/01/2024\ta\n2 04/03/2024 b % a comment\n"),
        ("yyyyMMdd'T'HH", "1,20240201T00,a,{2}\n{0 2, 1 20240403T00, 2 b}, {0.5}\n"),
    ],
)
def test_read_table_with_weka_syntax_variants_parses_rows(tmp_path, date_format, rows):
    (tmp_path / "t.arff").write_text(ARFF_TEMPLATE.format(date_format, rows))
    table = read_with_flags(tmp_path / "t.arff")
    assert table.features.to_dict("list") == {
        "x": [1, 2],
        "day": [pd.Timestamp(2024, 2, 1), pd.Timestamp(2024, 4, 3)],
    }
    assert table.y.tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.arff", ARFF_TEMPLATE.format("yyyy", "1,2024,a\n\n2,2024,'5%s'\n"), "at line 8"),
        ("t.arff", ARFF_TEMPLATE.format("yyyy", "1,2024,a\n2,soon,b\n"), "'soon' on data row 2"),
        ("t.jsonl", '{"x": 1, "churn": "a"}\n\n{"x": \n', "line 3 is not valid JSON"),
        ("t.jsonl", '[{"x": 1, "churn": "a"}]', "line 1 is not a JSON object"),
        ("t.jsonl", '{"x": 1, "x": 2, "churn": "a"}', "line 1 .*a key is repeated"),
        ("t.csv.gz", gzip.compress(bytes(101_000_000), 1), "decompresses to more than"),
    ],
    ids=range(6),
)
def test_read_table_with_invalid_file_raises_with_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(ValueError, match=message):
        read_with_flags(tmp_path / name)


def test_jsonl_round_trip_keeps_digits_records_and_label_type(tmp_path):
    lines = [
        r'{"x": 1.234, "n": 0.10000000000000000001, "deep": {"a": [1]}, "churn": true}',
        r'{"churn": false, "x": 5, "cut": "\ud83d"}',
        r'{"x": null}',
    ]
    (tmp_path / "t.jsonl").write_text("\n".join(lines))
    table = read_with_flags(tmp_path / "t.jsonl")
    assert table.features["x"][:2].tolist() == [1.234, 5]
    assert table.excluded_columns == {"deep": "nested"}
    write_table(table, tmp_path / "out.jsonl", {"new": get_output_labels(table)})
    assert (tmp_path / "out.jsonl").read_text().splitlines() == [
        f'{line[:-1]}, "new": {new}}}'
        for line, new in zip(lines, ["true", "false", "null"], strict=True)
    ]


def save_frame(frame, path):
    if ".jsonl" in path.name:
        frame.to_json(path, orient="records", lines=True, date_format="iso")
    elif path.suffix in (".xlsx", ".parquet"):
        getattr(frame, "to_excel" if path.suffix == ".xlsx" else "to_parquet")(path, index=False)
    else:
        frame.to_csv(path, index=False, sep="," if ".csv" in path.name else "\t")


def test_dataset_directory_with_every_format_reads_same_table(tmp_path):
    frame = make_customers(n_labeled=160)[0]
    names = ["a.csv", "b.tsv", "c.txt", "d.xlsx", "e.parquet", "f.jsonl", "g.csv.gz"]
    for name in names:
        save_frame(frame, tmp_path / name)
    source = Folder(tmp_path, "churn")
    assert [dataset.name for dataset in source.datasets()] == list("abcdefg")
    for features, labels in map(source, source.datasets()):
        assert features.to_dict("list") == frame.drop(columns="churn").to_dict("list")
        assert labels.tolist() == frame["churn"].tolist()


@pytest.mark.parametrize("suffix", [".csv.gz", ".jsonl", ".jsonl.gz"])
def test_label_command_with_gzip_or_jsonl_runs_twice(tmp_path, suffix):
    frame, y_true = make_customers()
    save_frame(frame, tmp_path / f"t{suffix}")
    assert run_label_command(tmp_path / f"t{suffix}", "--ignore", "city") == 0
    assert run_label_command(tmp_path / f"t.labeled{suffix}") == 0
    path = tmp_path / f"t.labeled-2{suffix}"
    output = pd.read_csv(path) if "csv" in suffix else pd.read_json(path, lines=True)
    assert (output["comet_label"] == y_true).mean() > 0.9
    assert output.columns[:7].tolist() == [*frame, "comet_label"]


TEXT = st.text(st.sampled_from(" ,;\t\"'\\=-%{}?#<&0.é語\n"), max_size=6)
VALUE = TEXT | st.integers(-(10**14), 10**14) | st.floats(-1e9, 1e9, width=32) | st.booleans()


def save_rows_and_get_loader(path, rows):
    """Save `rows` under a header, and return a function that loads the rows of that format."""
    header = ["n", "x", "churn"]
    if path.suffix == ".xlsx":
        workbook = openpyxl.Workbook()
        for row in [header, *rows]:
            workbook.active.append(row)
        workbook.save(path)
        return lambda p: [list(row) for row in openpyxl.load_workbook(p).active.values]
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(dict(zip(header, r, strict=True))) + "\n" for r in rows))
        return lambda p: [list(json.loads(line).values()) for line in p.read_bytes().splitlines()]
    frame = pd.DataFrame(rows, columns=header).astype({"x": str})
    if path.suffix == ".parquet":
        frame.assign(x=[rows[0][1]] * len(rows)).to_parquet(path)
        return lambda p: [list(row.values()) for row in pq.read_table(p).to_pylist()]
    if path.suffix == ".arff":
        cells = (
            str(x).replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n")
            for x in frame["x"]
        )
        data = "".join(f"{n},'{x}',{y}\n" for (n, _, y), x in zip(rows, cells, strict=True))
        declarations = "".join(f"@attribute {name} string\n" for name in header)
        path.write_text(f"@relation r\n{declarations}@data\n{data}", "utf-8")
    else:
        save_frame(frame, path)
    separator = "\t" if path.suffix == ".tsv" else ","
    return lambda p: (
        (
            frame.astype(str)
            if p.suffix == ".arff"
            else pd.read_csv(p, sep=separator, dtype=str, keep_default_na=False)
        )
        .to_numpy()
        .tolist()
    )


@pytest.mark.parametrize(
    "suffix", [".csv", ".tsv", ".csv.gz", ".xlsx", ".parquet", ".jsonl", ".arff"]
)
@given(values=st.lists(VALUE, min_size=2, max_size=6))
def test_write_with_arbitrary_values_keeps_every_cell(tmp_path_factory, suffix, values):
    path = tmp_path_factory.mktemp("cells") / f"in{suffix}"
    load_rows = save_rows_and_get_loader(
        path, [[i, value, "ab"[i % 2]] for i, value in enumerate(values)]
    )
    output = path.with_name("out.csv" if suffix in (".arff", ".csv.gz") else f"out{suffix}")
    write_table(
        read_with_flags(path, "--kind", "x=text"), output, {"new": pa.repeat("v", len(values))}
    )
    assert repr([row[:-1] for row in load_rows(output)]) == repr(load_rows(path))
