"""Run the benchmarks. Use an idle machine."""

import argparse
import os
import platform
import tempfile
import warnings
from pathlib import Path

import pandas as pd
from threadpoolctl import threadpool_limits

from experiments.benchmark import commands, estimator, page, rounds, saved
from experiments.benchmark.timing import BenchmarkContext
from experiments.harness import (
    RESULTS_DIRECTORY,
    add_source_argument,
    get_dataset_source,
    save_result,
)
from experiments.publish.results import read_results

#: The keys are the choices of `--only`, and the values of the result file's `benchmark` column.
BENCHMARKS = {
    "real_fits": estimator.time_real_fits,
    "synthetic_fits": estimator.time_synthetic_fits,
    "methods": estimator.time_methods,
    "growth": estimator.time_scaling,
    "one_round": rounds.time_round,
    "scoring": rounds.time_scoring,
    "labelling": commands.time_label_command,
    "options": commands.time_label_options,
    "wide_nominal": commands.time_wide_nominal_table,
    "others": commands.time_other_commands,
    "review_page": page.time_review_page,
    "saved_models": saved.time_saved_models,
}


def main() -> None:
    """Run the selected benchmarks, and replace their records in the result file after each."""
    parser = argparse.ArgumentParser(description=__doc__)
    add_source_argument(parser)
    parser.add_argument(
        "--only", nargs="+", choices=list(BENCHMARKS), help="run these, and keep the other results"
    )
    args = parser.parse_args()
    machine = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    warnings.simplefilter("ignore")
    records = read_results(RESULTS_DIRECTORY, "benchmark")
    records = records[records["benchmark"].isin(BENCHMARKS)]
    for name in args.only or BENCHMARKS:
        with threadpool_limits(1), tempfile.TemporaryDirectory() as directory:
            new_records = pd.DataFrame(
                BENCHMARKS[name](BenchmarkContext(Path(directory), get_dataset_source(args.folder)))
            )
        print(new_records.to_string(), flush=True)
        other_records = records[records["benchmark"] != name]
        records = pd.concat([other_records, new_records.assign(benchmark=name, machine=machine)])
        order = pd.Index(BENCHMARKS).get_indexer(records["benchmark"]).argsort(kind="stable")
        save_result(RESULTS_DIRECTORY, "benchmark", records.iloc[order])


if __name__ == "__main__":
    main()
