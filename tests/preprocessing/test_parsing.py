"""Tests that zoned timestamps keep their local time, except where a stored format needs UTC."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from comet_torch import load_model
from comet_torch.annotations.loading import load_annotations
from comet_torch.io.options import ReadOptions
from comet_torch.metrics.prevalence import assign_groups
from comet_torch.models.distilled.columns import ColumnParser, SavedColumn
from comet_torch.preprocessing.column_rules import ColumnRules
from comet_torch.preprocessing.type_inference import build_typed_table

LOCAL_TIMES = pd.to_datetime(["2024-01-01 00:30", "2024-07-01 01:15", "2024-12-31 23:45"])
ZONED_TIMES = pd.Series(LOCAL_TIMES.tz_localize("Europe/Berlin"))


@pytest.mark.parametrize(
    "column",
    [
        ZONED_TIMES,
        ZONED_TIMES.astype(object),
        ZONED_TIMES.convert_dtypes(dtype_backend="pyarrow"),
        ZONED_TIMES.map(pd.Timestamp.isoformat),
        ZONED_TIMES.dt.strftime("%a, %d %b %Y %H:%M:%S %z"),
        ZONED_TIMES.dt.strftime("%d.%m.%Y %H:%M UTC%:z"),
        pd.Series(LOCAL_TIMES.strftime("%Y-%m-%d %H:%M:%S.000-08")),
        pd.Series(LOCAL_TIMES.strftime("%Y-%m-%dT%H:%MZ")),
    ],
)
def test_build_typed_table_zoned_timestamps_keep_local_time(column):
    table = build_typed_table(pd.DataFrame({"time": column}), np.full(3, -1), ColumnRules())
    assert table.parsed_frame["time"].tolist() == LOCAL_TIMES.tolist()


def test_assign_groups_zoned_timestamps_use_local_month():
    assert assign_groups(ZONED_TIMES).tolist() == ["2024-01", "2024-07", "2024-12"]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_row_hashes_zoned_timestamps_equal_hashes_of_utc_times(suffix, tmp_path):
    """Annotations that version 0.3.0 stored are matched to rows by hashes of UTC times."""
    files = []
    for name, times in [("zoned", ZONED_TIMES), ("utc", ZONED_TIMES.dt.tz_convert(None))]:
        path, frame = tmp_path / f"{name}.{suffix}", pd.DataFrame({"time": times, "y": list("aba")})
        getattr(frame, f"to_{suffix}")(path, index=False)
        files.append(load_annotations(path, "y", ReadOptions()).file)
    assert files[0].table.features["time"].tolist() == LOCAL_TIMES.tolist()
    assert files[0]._hashes.tolist() == files[1]._hashes.tolist()


def test_saved_model_version_2_reads_zoned_timestamps_as_utc():
    model = load_model(Path(__file__).parents[1] / "stored" / "v2-model.comet")
    column = SavedColumn("time", 0, "date")
    for cells in (ZONED_TIMES, ZONED_TIMES.astype(str)):
        frame = cells.to_frame("time")
        old_hours = ColumnParser([column], model.rules).parse(frame).numbers[:, -1]
        new_hours = ColumnParser([column], ColumnRules()).parse(frame).numbers[:, -1]
        assert (old_hours.tolist(), new_hours.tolist()) == ([23, 23, 22], [0, 1, 23])
