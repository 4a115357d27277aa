"""Time the command line, from process start to exit."""

from pathlib import Path

import numpy as np
import pandas as pd

from experiments.benchmark.timing import (
    BenchmarkContext,
    TimingRecords,
    create_timing_record,
    make_synthetic_table,
    time_process,
    write_tables,
)

_CLI = ["-m", "comet_torch"]
_PANDAS_SCRIPT = """
import sys, pandas as pd
from sklearn.ensemble import RandomForestClassifier
table = pd.read_csv(sys.argv[1])
X, labeled_mask = pd.get_dummies(table.drop(columns="y")), table["y"].notna()
forest = RandomForestClassifier().fit(X[labeled_mask], table["y"][labeled_mask])
proba = forest.predict_proba(X)
table = table.assign(label=proba.argmax(axis=1), confidence=proba.max(axis=1))
table.to_csv(sys.argv[2], index=False)
"""
_MILLION, _N_REPEATS = 1_000_000, 5


def _time_label(path: Path, *options: object) -> tuple[float, float]:
    """Return the seconds and peak megabytes of `comet-torch label` on `path`."""
    return time_process(*_CLI, "label", path, "--target", "y", *options)[:2]


def _compare_with_pandas(name: str, frame: pd.DataFrame, directory: Path) -> dict:
    """Return the median cost of `label` on `frame`, and that of a pandas script with a forest."""
    frame.to_csv(path := directory / "t.csv", index=False)
    output, runs = directory / "out.csv", []
    for _ in range(1 if len(frame) == _MILLION else _N_REPEATS):
        runs.append(
            [
                *_time_label(path, "-o", output),
                *time_process("-c", _PANDAS_SCRIPT, path, output)[:2],
            ]
        )
        output.unlink()
    elapsed, megabytes, baseline_seconds, baseline_megabytes = np.median(runs, axis=0)
    task = f"`label`, {len(frame):,} rows of {name}"
    memory = {"megabytes": megabytes, "beside_megabytes": baseline_megabytes}
    return create_timing_record(task, elapsed, "pandas and a forest", baseline_seconds, **memory)


def time_label_command(context: BenchmarkContext) -> TimingRecords:
    """Time `label` against a pandas script, on tables of 500 to a million rows."""
    for name, n_rows in (
        ("bank-marketing", 500),
        ("bank-marketing", 20_000),
        ("spambase", 500),
        ("electricity", 20_000),
        ("bank-marketing", _MILLION),
        ("kr-vs-kp", _MILLION),
        ("MagicTelescope", _MILLION),
    ):
        yield _compare_with_pandas(
            f"`{name}`", context.resample_dataset(name, n_rows), context.directory
        )
    X, y = make_synthetic_table(_MILLION, 20)
    frame = pd.DataFrame(X.round(4)).add_prefix("x").assign(y=np.array(["no", "yes", ""])[y])
    yield _compare_with_pandas("20 synthetic numbers", frame, context.directory)


def time_label_options(context: BenchmarkContext) -> TimingRecords:
    """Time `label` with other file formats and options, against a plain CSV file."""
    frame, directory = context.resample_dataset("bank-marketing", 5000), context.directory
    frame.to_csv(directory / "t.csv", index=False)
    frame.to_excel(directory / "t.xlsx", index=False)
    frame.to_parquet(directory / "t.parquet")
    frame.to_json(directory / "t.jsonl", orient="records", lines=True, date_format="iso")
    frame.drop(columns="y").to_csv(directory / "new.csv", index=False)
    csv_seconds = _time_label(directory / "t.csv")[0]
    runs: dict[str, tuple] = {
        **{suffix: (f"t.{suffix}",) for suffix in ("xlsx", "parquet", "jsonl")},
        "`--review 20 --report`": (
            "t.labeled.csv",
            "--review",
            20,
            "--report",
            directory / "r.html",
        ),
        "`--learn-from`": ("new.csv", "--learn-from", directory / "t.csv"),
    }
    for task, (name, *flags) in runs.items():
        elapsed = _time_label(directory / name, *flags)[0]
        yield create_timing_record(
            f"`label`, 5,000 rows, {task}", elapsed, "a plain CSV", csv_seconds
        )


def time_wide_nominal_table(context: BenchmarkContext) -> TimingRecords:
    """Time `label` on many high-cardinality categorical columns."""
    levels = np.random.default_rng(0).integers(100, size=(3000, 200))
    labels = np.where(np.arange(3000) < 100, np.where(levels[:, 0] < 30, "no", "yes"), "")
    pd.DataFrame(levels).map("v{}".format).assign(y=labels).to_csv(
        context.directory / "t.csv", index=False
    )
    elapsed, megabytes = _time_label(context.directory / "t.csv")
    yield create_timing_record(
        "`label`, 3,000 rows, 200 columns of 100 levels", elapsed, megabytes=megabytes
    )


def time_other_commands(context: BenchmarkContext) -> TimingRecords:
    """Time `--help`, a usage error, `demo`, `evaluate` and `collect`."""
    for arguments, expected_status in ((["--help"], 0), (["label", "--tagret"], 2), (["demo"], 0)):
        yield create_timing_record(
            f"`{' '.join(arguments)}`",
            time_process(*_CLI, *arguments, expected_status=expected_status)[0],
        )
    source = write_tables(context.directory, 3)
    yield create_timing_record(
        "`evaluate`, 5,000 rows",
        time_process(*_CLI, "evaluate", source.path / "0.parquet", "--target", "target")[0],
    )
    command = [*_CLI, "collect", "--folder", source.path]
    parallel_seconds, serial_seconds = (
        time_process(*command, "-o", context.directory / f"jobs{n_jobs}", "--jobs", n_jobs)[0]
        for n_jobs in (2, 1)
    )
    yield create_timing_record(
        "`collect`, 30 runs, 2 workers", parallel_seconds, "1 worker", serial_seconds
    )
