"""Time the estimator against other libraries, and as its input grows."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from comet_torch import CoMetClassifier
from comet_torch.evaluation.splits import TEST_FRACTION, make_split
from comet_torch.evaluation.trials import encode_split
from comet_torch.training.datasets import load_suite
from experiments.baselines import SEMI_SUPERVISED_BASELINES
from experiments.benchmark.timing import (
    N_LABELS,
    BenchmarkContext,
    TimingRecords,
    create_timing_record,
    make_synthetic_table,
    time_calls,
    time_process,
)

_SELF_TRAINING = "SelfTrainingClassifier"
type TrainTestPair = tuple[Any, Any]  # The training rows and the rows to predict.
_N_REAL_TABLES, _MIN_NEW_ROWS = 10, 2000
# The script times only the fit, so that the import time does not hide the scaling.
_FIT_SCRIPT = """
import sys, time, pandas as pd
from comet_torch import CoMetClassifier, load_ranker
X = pd.read_parquet(sys.argv[1])
y, model = X.pop("y"), CoMetClassifier(ranker=load_ranker(), unlabeled=-1)
start = time.perf_counter()
model.fit(X, y).labels_
print(time.perf_counter() - start)
"""


def _fit_and_predict(model: Any, X: Any, X_new: Any, y: np.ndarray) -> None:
    model.fit(X, y.copy()).predict_proba(X_new)


def _compare_with_baseline(
    task: str, preset: str, baseline: str, raw: TrainTestPair, encoded: TrainTestPair, y: np.ndarray
) -> dict:
    """Return the median times to fit and predict. The baseline gets already encoded features."""
    run_model = partial(_fit_and_predict, CoMetClassifier(preset), *raw, y)
    run_baseline = partial(_fit_and_predict, SEMI_SUPERVISED_BASELINES[baseline](0), *encoded, y)
    medians = np.median(
        [(time_calls(run_model, 1), time_calls(run_baseline, 1)) for _ in range(3)], axis=0
    )
    return create_timing_record(task, medians[0], f"`{baseline}`", medians[1])


def time_real_fits(context: BenchmarkContext) -> TimingRecords:
    """Time fits on the study suite's first tables with enough test rows, one per family."""
    families: set[str] = set()
    for dataset in load_suite("study"):
        frame, y_true = context.load_dataset(dataset.name)
        is_large = TEST_FRACTION * len(y_true) >= _MIN_NEW_ROWS
        if is_large and dataset.family not in families and len(families) < _N_REAL_TABLES:
            families.add(dataset.family)
            split = make_split(frame, y_true, 0)
            tables = (split.X_train, split.X_test), encode_split(split), split.y_train
            yield _compare_with_baseline(f"`{dataset.name}`", "default", _SELF_TRAINING, *tables)


def time_synthetic_fits(context: BenchmarkContext) -> TimingRecords:
    """Time fits of both presets on synthetic tables, against a semi-supervised baseline."""
    for n_pool, preset, baseline in (
        (400, "default", _SELF_TRAINING),
        (3000, "default", _SELF_TRAINING),
        (3000, "paper", "Rasco"),
    ):
        X, y = make_synthetic_table(N_LABELS + n_pool, 30)
        task = f"`{preset}` fit and predict, 100 + {n_pool:,} synthetic rows"
        yield _compare_with_baseline(task, preset, baseline, (X, X), (X, X), y)


def time_methods(context: BenchmarkContext) -> TimingRecords:
    """Time the methods of a fitted estimator."""
    split = make_split(*context.load_dataset("bank-marketing"), 0)
    model, X_new = CoMetClassifier().fit(split.X_train, split.y_train), split.X_test[:1000]
    model.predict(split.X_train)  # Warm up: the first call labels the table.
    for task, call in {
        "`predict`, 1,000 new rows": lambda: model.predict(X_new),
        "`explain`, 1,000 new rows": lambda: model.explain(X_new),
        "`assess`": model.assess,
        "`feature_importances_`": lambda: model.feature_importances_,
        "`suggest_review(20)`": lambda: model.suggest_review(20),
    }.items():
        yield create_timing_record(f"{task}, `bank-marketing`", time_calls(call, 1))


def _make_numeric_frame(*shape: int) -> pd.DataFrame:
    X, y = make_synthetic_table(*shape)
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def _time_fit(frame: pd.DataFrame, path: Path) -> tuple[float, float]:
    """Return the seconds and peak megabytes of a fit to `frame`, in a new process."""
    frame.to_parquet(path)
    _, megabytes, output = time_process("-W", "ignore", "-c", _FIT_SCRIPT, path)
    return float(output), megabytes


def time_scaling(context: BenchmarkContext) -> TimingRecords:
    """Time fits with more rows, columns, labels or classes, each against a smaller table."""
    time_fit = partial(_time_fit, path=context.directory / "table.parquet")
    binary_cost = time_fit(_make_numeric_frame(3300, 20, 300, 2))
    letter_splits = [
        make_split(*context.load_dataset("letter", binary), 0, 300) for binary in (False, True)
    ]
    all_letters, one_letter = (split.X_train.assign(y=split.y_train) for split in letter_splits)
    for description, frame, baseline_description, (baseline_seconds, baseline_megabytes) in (
        (
            "100,000 rows",
            _make_numeric_frame(100_000, 20),
            "10,000",
            time_fit(_make_numeric_frame(10_000, 20)),
        ),
        (
            "500 columns",
            _make_numeric_frame(3100, 500),
            "50",
            time_fit(_make_numeric_frame(3100, 50)),
        ),
        (
            "5,000 columns",
            _make_numeric_frame(3100, 5000),
            "500",
            time_fit(_make_numeric_frame(3100, 500)),
        ),
        (
            "1,000 labels",
            _make_numeric_frame(4000, 20, 1000),
            "100",
            time_fit(_make_numeric_frame(3100, 20)),
        ),
        (
            "10 classes, 300 labels",
            _make_numeric_frame(3300, 20, 300, 10),
            "2 classes",
            binary_cost,
        ),
        (
            "30 classes, 300 labels",
            _make_numeric_frame(3300, 20, 300, 30),
            "2 classes",
            binary_cost,
        ),
        ("`letter`, 26 classes, 300 labels", all_letters, "2 classes", time_fit(one_letter)),
    ):
        elapsed, megabytes = time_fit(frame)
        memory = {"megabytes": megabytes, "beside_megabytes": baseline_megabytes}
        yield create_timing_record(
            f"`default` fit, {description}",
            elapsed,
            baseline_description,
            baseline_seconds,
            **memory,
        )
