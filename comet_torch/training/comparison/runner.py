"""Run tasks on every split of some datasets, in parallel, and cache the results on disk."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

import joblib
import pandas as pd

from comet_torch.evaluation.splits import EvaluationProtocol, Split
from comet_torch.training import datasets as sources
from comet_torch.utils.atomic_files import write_file
from comet_torch.utils.messages import create_progress_bar
from comet_torch.utils.parallel import run_jobs
from comet_torch.utils.user_code import hash_package

#: The rows of a result table.
type ResultRecords = list[dict[str, Any]]
#: Tasks by cache key. A key must change whenever the task's result could.
type TasksByKey = Mapping[str, Any]
#: Returns each task's records, in order. It gets all tasks of a split, so that they can share work.
type SplitFunction = Callable[[Split, list[Any]], list[ResultRecords]]


@dataclass(frozen=True)
class CachedRunner:
    """Runs tasks on splits, and keeps finished results in `cache_directory`.

    A killed run loses only the splits in progress. The cache is keyed by the table's content, the
    protocol and this package's code.
    """

    source: sources.DatasetSource
    cache_directory: Path
    n_jobs: int = -1
    scheduler: str | None = None
    verbose: bool = False

    def run(
        self,
        function: SplitFunction,
        datasets: Sequence[sources.Dataset],
        get_tasks: Callable[[sources.Dataset], TasksByKey],
        protocol: EvaluationProtocol,
        split_filter: Callable[[Split], bool] = lambda split: True,
    ) -> pd.DataFrame:
        """Return the records of all tasks on all splits, with the columns `dataset` and `seed`.

        A table that is too small to split, and a split that `split_filter` rejects, give no rows.
        """
        self.cache_directory.mkdir(parents=True, exist_ok=True)
        requested: list[tuple[str, int, Path, list[str]]] = []
        n_splits = len(datasets) * protocol.n_seeds
        bar = create_progress_bar("running", n_splits, "split", self.verbose)

        def iter_jobs() -> Iterator[tuple]:
            for dataset in datasets:
                frame, y, classes = sources.load_with_classes(self.source, dataset, protocol.binary)
                content = hash_package(), sources.hash_table(frame, y), classes
                version = joblib.hash([content, astuple(replace(protocol, n_seeds=1))])
                tasks = get_tasks(dataset)
                for seed in range(protocol.n_seeds):
                    path = self.cache_directory / f"{dataset.name}-{seed}-{version[:8]}.json"
                    cached, split = _read_cache(path), protocol.split_table(frame, y, classes, seed)
                    keys = list(tasks) if split and split_filter(split) else []
                    requested.append((dataset.name, seed, path, keys))
                    if pending := {key: tasks[key] for key in keys if key not in cached}:
                        yield function, path, split, pending
                    else:
                        bar.update()

        with bar:
            for path, results in run_jobs(_run_tasks, iter_jobs(), self.n_jobs, self.scheduler):
                write_file(path, json.dumps(_read_cache(path) | results).encode())
                bar.update()
        records = []
        for name, seed, path, keys in requested:
            cached = _read_cache(path)
            records += [{"dataset": name, "seed": seed} | r for key in keys for r in cached[key]]
        return pd.DataFrame(records)


def _read_cache(path: Path) -> dict[str, ResultRecords]:
    """Return one split's cached records by task key."""
    return json.loads(path.read_text("utf-8")) if path.exists() else {}


def _run_tasks(function: SplitFunction, path: Path, split: Split, tasks: TasksByKey) -> tuple:
    """Return the cache's `path`, and the records of `tasks` by key. This runs in a worker."""
    return path, dict(zip(tasks, function(split, list(tasks.values())), strict=True))
