"""Time a saved model, in Python and through the `predict` command."""

import pickle
from pathlib import Path

import pandas as pd
from sklearn.ensemble import RandomForestClassifier

from comet_torch import CoMetClassifier, load_model
from experiments.benchmark.timing import (
    N_LABELS,
    BenchmarkContext,
    TimingRecords,
    create_timing_record,
    time_calls,
    time_process,
)

_PANDAS_SCRIPT = """
import pickle, sys, pandas as pd
forest, table = pickle.load(open(sys.argv[1], "rb")), pd.read_csv(sys.argv[2])
proba = forest.predict_proba(pd.get_dummies(table)[forest.feature_names_in_])
table = table.assign(label=forest.classes_[proba.argmax(axis=1)], confidence=proba.max(axis=1))
table.to_csv(sys.argv[3], index=False)
"""
_N_TRAINING_ROWS, _N_PREDICTED_ROWS, _MILLION = 3000, 100_000, 1_000_000


def time_loaded_model(name: str, path: Path, rows: pd.DataFrame) -> TimingRecords:
    """Time the model saved at `path` on one row and on all `rows`, excluding its loading."""
    model, last_row = load_model(path), rows.iloc[[-1]]
    yield create_timing_record(
        f"Loaded, one row of {name}", time_calls(lambda: model.predict(last_row), 51)
    )
    yield create_timing_record(
        f"Loaded, {len(rows):,} rows of {name}", time_calls(lambda: model.predict(rows))
    )


def _time_predict(model_path: Path, path: Path) -> tuple[float, float]:
    """Return the seconds and peak megabytes of `comet-torch predict` on `path`."""
    return time_process("-m", "comet_torch", "predict", model_path, path, "--force")[:2]


def time_saved_models(context: BenchmarkContext) -> TimingRecords:
    """Time saved models against a pickled forest, and on each file format."""
    model_path, forest_path, csv_path = (
        context.directory / name for name in ("m.comet", "forest.pickle", "t.csv")
    )
    for name in ("bank-marketing", "MagicTelescope", "kr-vs-kp"):
        X = context.resample_dataset(name, _MILLION)
        y = X.pop("y")
        CoMetClassifier().fit(X[:_N_TRAINING_ROWS], y[:_N_TRAINING_ROWS]).save(model_path)
        yield from time_loaded_model(f"`{name}`", model_path, X[:_N_PREDICTED_ROWS])
        X.to_csv(csv_path, index=False)
        X_labeled = pd.get_dummies(pd.read_csv(csv_path))[:N_LABELS]
        forest_path.write_bytes(pickle.dumps(RandomForestClassifier().fit(X_labeled, y[:N_LABELS])))
        elapsed, megabytes = _time_predict(model_path, csv_path)
        baseline_cost = time_process(
            "-c", _PANDAS_SCRIPT, forest_path, csv_path, context.directory / "out.csv"
        )
        task, memory = (
            f"`predict`, {_MILLION:,} rows of `{name}`",
            {"beside_megabytes": baseline_cost[1]},
        )
        yield create_timing_record(
            task,
            elapsed,
            "pandas and a pickled forest",
            baseline_cost[0],
            megabytes=megabytes,
            **memory,
        )

    X = context.resample_dataset("bank-marketing", _MILLION)
    CoMetClassifier().fit(X[:_N_TRAINING_ROWS].drop(columns="y"), X["y"][:_N_TRAINING_ROWS]).save(
        model_path
    )
    for suffix, write in {
        "csv": lambda rows, path: rows.to_csv(path, index=False),
        "jsonl": lambda rows, path: rows.to_json(path, orient="records", lines=True),
        "parquet": pd.DataFrame.to_parquet,
    }.items():
        for n_rows in (_N_PREDICTED_ROWS, _MILLION):
            write(X[:n_rows], path := context.directory / f"t.{suffix}")
            elapsed, megabytes = _time_predict(model_path, path)
            yield create_timing_record(
                f"`predict`, {n_rows:,} rows as `.{suffix}`", elapsed, megabytes=megabytes
            )
