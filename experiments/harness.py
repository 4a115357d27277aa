"""Run an experiment's stages in parallel and resumably, and save one result file for each."""

import argparse
import gzip
import json
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from comet_torch.cli.arguments import add_worker_arguments
from comet_torch.evaluation.splits import EvaluationProtocol, Split
from comet_torch.training import datasets
from comet_torch.training.comparison.runner import CachedRunner, ResultRecords
from comet_torch.training.datasets import Dataset, DatasetSource, fetch_openml_table
from comet_torch.utils.atomic_files import FileWrite, write_files
from comet_torch.utils.parallel import run_jobs

ROOT = Path(__file__).parents[1]
RESULTS_DIRECTORY = ROOT / "experiments" / "results"
N_SEEDS = EvaluationProtocol.n_seeds
_N_QUICK_DATASETS = frozendict(study=2, tuning=3)
_N_QUICK_SEEDS = 2  # An upper limit.


@dataclass(frozen=True)
class ExperimentContext:
    """The input tables, output directories and resources of an experiment.

    Attributes
    ----------
    source : loads a dataset's table
    work_directory : holds the intermediate files from which a run resumes
    results_directory : receives the result files
    quick : whether to run a tiny version, as a smoke test
    n_seeds : overrides each stage's number of seeds
    max_rows : limits the pool and the test set, below the protocol's limit
    """

    source: DatasetSource
    work_directory: Path
    results_directory: Path
    quick: bool = False
    n_jobs: int = -1
    scheduler: str | None = None
    n_seeds: int | None = None
    max_rows: int | None = None

    @classmethod
    def from_arguments(cls, args: argparse.Namespace) -> ExperimentContext:
        """Return the context for the command line parsed by `create_stage_parser`."""
        work_directory = args.work / "quick" if args.quick else args.work
        return cls(
            source=get_dataset_source(args.folder),
            work_directory=work_directory,
            results_directory=work_directory / "results" if args.quick else RESULTS_DIRECTORY,
            quick=args.quick,
            n_jobs=args.jobs,
            scheduler=args.scheduler,
            n_seeds=args.seeds,
        )

    def get_table_directory(self) -> datasets.Folder:
        """Return `source`, for a stage whose tables are not on OpenML."""
        if not isinstance(self.source, datasets.Folder):
            raise ValueError("This stage needs --folder DIR, a directory of labelled text tables.")
        return self.source

    def load_suite(self, name: str) -> list[Dataset]:
        """Return the datasets of the suite `name`, or only the first few if `quick`."""
        if self.quick and name == "all":
            return self.load_suite("study") + self.load_suite("tuning")
        return datasets.load_suite(name)[: _N_QUICK_DATASETS[name] if self.quick else None]

    def run_on_splits(
        self,
        stage: str,
        function: Callable[..., ResultRecords],
        suite: Sequence[Dataset],
        get_arguments: Callable[[Dataset], tuple] = lambda dataset: (),
        n_seeds: int = N_SEEDS,
        split_filter: Callable[[Split], bool] = lambda split: True,
        **protocol: Any,
    ) -> None:
        """Save ``function(split, *get_arguments(dataset))`` of all splits as ``<stage>.csv.gz``.

        Splits that fail `split_filter` are skipped. `protocol` goes to `EvaluationProtocol`.
        """
        n_seeds = min(n_seeds, _N_QUICK_SEEDS) if self.quick else self.n_seeds or n_seeds
        directory, shows_progress = self.work_directory / "stages" / stage, sys.stderr.isatty()
        records = CachedRunner(
            self.source, directory, self.n_jobs, self.scheduler, shows_progress
        ).run(
            partial(_call_with_each, function),
            suite,
            lambda dataset: {stage: get_arguments(dataset)},
            EvaluationProtocol(n_seeds, max_rows=self.max_rows, **protocol),
            split_filter,
        )
        save_result(self.results_directory, stage, records)

    def run_and_save(
        self,
        stage: str,
        function: Callable[..., ResultRecords],
        jobs: Iterable[tuple],
        sort_by: Sequence[str] = ("dataset",),
    ) -> pd.DataFrame:
        """Run ``function(*job)`` in parallel, then save and return the records of all `jobs`."""
        results = run_jobs(function, jobs, self.n_jobs, self.scheduler)
        table = pd.DataFrame([*records for records in results])
        save_result(self.results_directory, stage, table.sort_values(list(sort_by), kind="stable"))
        return table


def _call_with_each(
    function: Callable[..., ResultRecords], split: Split, argument_tuples: list[tuple]
) -> list[ResultRecords]:
    """Return ``function(split, *arguments)`` for each of `argument_tuples`."""
    return [function(split, *arguments) for arguments in argument_tuples]


def add_source_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--folder`, the local directory of tables, to `parser`."""
    description = "a directory with the suites' tables (default: download them from OpenML)"
    parser.add_argument("--folder", type=Path, metavar="DIR", help=description)


def get_dataset_source(directory: Path | None) -> DatasetSource:
    """Return a source that reads tables from `directory`, or from OpenML if it is None."""
    return datasets.Folder(directory) if directory else fetch_openml_table


def save_result(directory: Path, stage: str, table: pd.DataFrame) -> None:
    """Write `table` to ``<stage>.csv.gz``, and record the current commit in commits.json."""
    directory.mkdir(parents=True, exist_ok=True)
    index_path = directory / "commits.json"
    commits = json.loads(index_path.read_text()) if index_path.exists() else {}
    git_process = subprocess.run(
        ["git", "rev-parse", "--short", "HEAD"], cwd=ROOT, capture_output=True, text=True
    )
    table_csv = table.to_csv(index=False, float_format="%.5g")
    index_json = (
        json.dumps(commits | {stage: git_process.stdout.strip()}, indent=1, sort_keys=True) + "\n"
    )
    write_files(
        [
            FileWrite(index_path, index_json.encode()),
            FileWrite(directory / f"{stage}.csv.gz", gzip.compress(table_csv.encode(), mtime=0)),
        ]
    )
    print(f"{stage}: {len(table)} rows", flush=True)


def create_stage_parser(description: str | None, stages: Iterable[str]) -> argparse.ArgumentParser:
    """Return a parser of the options that all experiments share."""
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add_source_argument(parser)
    add(
        "--work",
        type=Path,
        default=ROOT / "work",
        metavar="DIR",
        help="the directory of intermediate files; empty it after changing the code",
    )
    add("--only", nargs="+", choices=list(stages), help="run only these stages")
    add("--seeds", type=int, metavar="N", help="the number of seeds; a later run can add more")
    add("--quick", action="store_true", help="run a tiny version, with results under --work")
    add_worker_arguments(parser)
    return parser


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Turn an OSError or a ValueError into a one-line message and exit status 1."""
    try:
        yield
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")


def run_stages(
    description: str | None, stages: Mapping[str, Callable[[ExperimentContext], None]]
) -> None:
    """Parse the command line, and run all `stages` or those that `--only` selects."""
    args = create_stage_parser(description, stages).parse_args()
    with exit_on_error():
        for stage in args.only or stages:
            stages[stage](ExperimentContext.from_arguments(args))
