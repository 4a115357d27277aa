"""Measure time and memory, and create the tables that the benchmarks use."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification

from comet_torch.training import datasets
from experiments.harness import ROOT

type TimingRecords = Iterator[dict[str, Any]]
N_LABELS = 100
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# A child's peak memory starts from its parent's, so a fresh interpreter launches the command.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
done = subprocess.run([sys.executable, *sys.argv[1:]], capture_output=True, text=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(done.returncode, time.perf_counter() - start, peak)
print(done.stdout + done.stderr)
"""


@dataclass(frozen=True)
class BenchmarkContext:
    """An empty temporary directory, and the source of the real tables."""

    directory: Path
    source: datasets.DatasetSource

    def load_dataset(self, name: str, binary: bool = True) -> tuple[pd.DataFrame, np.ndarray]:
        """Return the features and true classes of the suites' dataset `name`."""
        [dataset] = (dataset for dataset in datasets.load_suite("all") if dataset.name == name)
        return datasets.load_dataset(self.source, dataset, binary)

    def resample_dataset(self, name: str, n_rows: int) -> pd.DataFrame:
        """Return `n_rows` random rows of the dataset `name`, with the first 100 labeled in `y`.

        Rows are drawn with replacement if the dataset has too few.
        """
        frame, y_true = self.load_dataset(name)
        row_indices = np.random.default_rng(0).choice(
            len(y_true), n_rows, replace=n_rows > len(y_true)
        )
        labels = pd.Series(np.array(["no", "yes"])[y_true[row_indices[:N_LABELS]]])
        return frame.iloc[row_indices].reset_index(drop=True).assign(y=labels)


def make_synthetic_table(
    n_rows: int, n_columns: int, n_labels: int = N_LABELS, n_classes: int = 2, seed: int = 7
) -> tuple[np.ndarray, np.ndarray]:
    """Return synthetic features, and classes that are -1 after the first `n_labels` rows."""
    X, y = make_classification(
        n_rows, n_columns, n_informative=8, n_classes=n_classes, random_state=seed
    )
    return X, np.where(np.arange(n_rows) < n_labels, y, -1)


def time_calls(function: Callable[[], object], n_repeats: int = 3) -> float:
    """Return the median wall-clock seconds of `n_repeats` calls of `function`."""
    durations = []
    for _ in range(n_repeats):
        start = perf_counter()
        function()
        durations.append(perf_counter() - start)
    return float(np.median(durations))


def time_process(
    *arguments: object, expected_status: int = 0, single_threaded: bool = True
) -> tuple[float, float, str]:
    """Run Python with `arguments`, and return its seconds, peak megabytes (on Linux) and output.

    `single_threaded` limits the linear algebra libraries to one thread.
    """
    environment = {name: value for name, value in os.environ.items() if name not in _ONE_THREAD}
    environment |= _ONE_THREAD if single_threaded else {}
    command = [sys.executable, "-c", _LAUNCHER, *map(str, arguments)]
    stdout = subprocess.check_output(command, env=environment, cwd=ROOT, text=True)
    exit_status, elapsed, kilobytes, *output = stdout.split(maxsplit=3)
    if int(exit_status) != expected_status:
        raise RuntimeError(
            f"{arguments} exited with {exit_status}, not {expected_status}: {output}"
        )
    return float(elapsed), int(kilobytes) / 1000, "".join(output)


def create_timing_record(
    task: str,
    elapsed: float,
    baseline: str = "",
    baseline_seconds: float = np.nan,
    **columns: float,
) -> dict[str, Any]:
    """Return the result record for `task`. The stored columns call the baseline `beside`."""
    baseline_columns = {"beside": baseline, "beside_seconds": baseline_seconds}
    return {"work": task, "seconds": elapsed, **baseline_columns, **columns}


def write_tables(directory: Path, n_tables: int) -> datasets.Folder:
    """Write `n_tables` fully labeled synthetic tables to `directory`, and return their source."""
    (table_directory := directory / "tables").mkdir(exist_ok=True)
    for seed in range(n_tables):
        X, y = make_synthetic_table(5000, 20, 5000, seed=seed)
        pd.DataFrame(X).add_prefix("x").assign(target=y).to_parquet(
            table_directory / f"{seed}.parquet"
        )
    return datasets.Folder(table_directory)
