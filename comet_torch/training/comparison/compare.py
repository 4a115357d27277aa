"""The `compare` function: evaluate rankers and baselines on tables that none was trained on."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from comet_torch.cotraining.metafeatures.custom import MetaFeature
from comet_torch.cotraining.rankers.loading import get_trained_preset
from comet_torch.estimator.text_columns import select_table_embedder
from comet_torch.evaluation.splits import TEXT_PROTOCOL, EvaluationProtocol
from comet_torch.learners.candidates import MIN_POOL
from comet_torch.models.provenance import TEXT_PRESET
from comet_torch.preprocessing.cells import is_formula_like
from comet_torch.preprocessing.column_rules import ColumnRules
from comet_torch.preprocessing.type_inference import build_typed_table
from comet_torch.training import datasets
from comet_torch.training.comparison.competitors import (
    Competitor,
    evaluate_competitors,
    name_rankers,
    resolve_competitors,
)
from comet_torch.training.comparison.results import ComparisonResult, render_chart
from comet_torch.training.comparison.runner import CachedRunner, TasksByKey
from comet_torch.training.datasets import Dataset, DatasetSource
from comet_torch.utils.atomic_files import FileWrite, write_files
from comet_torch.utils.embedding_names import AUTO_EMBEDDINGS

RUNS_FILENAME, CHART_FILENAME = _FILENAMES = "runs.csv", "differences.svg"


def compare(
    rankers: Iterable[Any] | Mapping[str, Any],
    folder: str | os.PathLike | None = None,
    suite: str | None = None,
    *,
    target: str = "target",
    preset: str | None = None,
    meta_features: Sequence[MetaFeature] = (),
    output: str | os.PathLike = "comparison",
    n_seeds: int | None = None,
    n_labels: int = EvaluationProtocol.n_labels,
    skip_seen: bool = False,
    n_jobs: int = -1,
    scheduler: str | None = None,
    verbose: bool = False,
) -> ComparisonResult:
    """Co-train with each ranker on the same splits of fully labeled tables, and compare them.

    Three baselines are always added: no rounds at all, random choice, and the one-feature rule.

    Parameters
    ----------
    rankers : list, or dict by the name to report
        Shipped names, checkpoints, ``"module:object"``, or objects with ``score(features)``.
    folder, suite, target : the tables, as for ``comet-torch collect``
    preset : {"default", "paper", "text"}, optional
        By default that of the first checkpoint, or else "default".
    meta_features : list of functions, optional
        The custom meta-features that the checkpoints were trained with.
    output : path, default="comparison"
        The directory for ``runs.csv`` and ``differences.svg``. A later call resumes from it.
    n_seeds, n_labels : int, optional
        The protocol has 10 seeds, or 3 on text, and 100 labels.
    skip_seen : bool, default=False
        Whether to leave out a table that a ranker was trained on. Otherwise that is an error.
    n_jobs, scheduler : the number of local processes, or the address of a Dask scheduler
    verbose : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    ComparisonResult
        It has the DataFrames `runs`, `by_table` and `differences`.
    """
    requested, output = name_rankers(rankers), Path(output)
    preset = preset or next(filter(None, map(get_trained_preset, requested.values())), "default")
    competitors = resolve_competitors(requested, preset, meta_features)
    protocol = TEXT_PROTOCOL if preset == TEXT_PRESET else EvaluationProtocol()
    n_seeds = protocol.n_seeds if n_seeds is None else n_seeds
    protocol = replace(protocol, n_seeds=n_seeds, n_labels=n_labels)
    suite_tables = datasets.load_suite(suite) if suite else []
    tables, source = datasets.select_datasets(folder, suite_tables, target)
    cache_directory = output / "finished"
    if not cache_directory.is_dir() and any((output / name).exists() for name in _FILENAMES):
        raise ValueError(f"{output} has another {' or '.join(_FILENAMES)}. Choose a new output.")
    skipped = _find_skipped_tables(source, tables, competitors, protocol, skip_seen)
    tables = [table for table in tables if table.name not in skipped]

    runner = CachedRunner(source, cache_directory, n_jobs, scheduler, verbose)
    get_tasks = partial(_get_tasks, source, competitors, protocol.is_text)
    runs = runner.run(partial(evaluate_competitors, preset), tables, get_tasks, protocol)
    # Runs are cached by version, and several competitors may share one.
    names = pd.DataFrame([(c.version, c.name) for c in competitors], columns=["version", "ranker"])
    families = pd.DataFrame([(t.name, t.family) for t in tables], columns=["dataset", "family"])
    runs = families.join(names, how="cross").merge(runs).drop(columns="version")
    result = ComparisonResult(preset, runs, names["ranker"].tolist(), len(requested), skipped)
    _write_result(result, output)
    return result


def _get_tasks(
    source: DatasetSource, competitors: Sequence[Competitor], is_text: bool, table: Dataset
) -> TasksByKey:
    """Return `competitors` by cache key.

    On text the key includes the embedding model, since an offline run may have none.
    """
    model_name = ""
    if is_text:
        frame, y = datasets.load_dataset(source, table, binary=False)
        typed_table = build_typed_table(frame, y, ColumnRules())
        parsed_frame, schema = typed_table.parsed_frame, typed_table.schema
        embedder = select_table_embedder(parsed_frame, schema, AUTO_EMBEDDINGS, verbose=False)[0]
        model_name = embedder.name if embedder else ""
    return {competitor.version + model_name: competitor for competitor in competitors}


def _write_result(result: ComparisonResult, directory: Path) -> None:
    """Write the chart and the runs. Names that a spreadsheet would run as formulas are escaped."""
    names = result.runs[["dataset", "family", "ranker"]]
    escaped = names.mask(names.map(is_formula_like), "'" + names)
    runs_csv = result.runs.assign(**escaped).to_csv(index=False, float_format="%.6g")
    contents = {CHART_FILENAME: render_chart(result), RUNS_FILENAME: runs_csv}
    write_files([FileWrite(directory / name, text.encode()) for name, text in contents.items()])


def _find_skipped_tables(
    source: DatasetSource,
    tables: Sequence[Dataset],
    competitors: Sequence[Competitor],
    protocol: EvaluationProtocol,
    skip_seen: bool,
) -> dict[str, str]:
    """Return the reason for each table that cannot be used. All are checked before any is run."""
    seen, unusable = {}, {}
    for table in tables:
        try:
            frame, y, classes = datasets.load_with_classes(source, table, protocol.binary)
            split = protocol.split_table(frame, y, classes, 0)
            if not split or split.n_pool < MIN_POOL:
                raise ValueError(f"{len(y)} rows are too few for {protocol.n_labels} labels")
            if len(set(split.y_test)) < 2:
                raise ValueError("a class has too few rows to test on")
            schema = build_typed_table(frame, y, split.rules).schema if protocol.is_text else None
            if schema and not schema.text_indices:
                raise ValueError("it has no column of text")
        except datasets.SourceUnreachableError:
            raise
        except (ValueError, OSError) as error:
            unusable[table.name] = " ".join(str(error).split())
            continue
        table_hash = datasets.hash_unordered_cells(frame)
        if names := [c.name for c in competitors if c.has_seen(table.family, table_hash)]:
            seen[table.name] = f"{names[0]} has seen it or its family"
    if seen and not skip_seen:
        raise ValueError(
            f"A ranker cannot be evaluated on a table that it was trained on: "
            f"{_format_reasons(seen)}. Use other tables, --exclude-family in train, or --skip-seen."
        )
    if len(skipped := seen | unusable) == len(tables):
        raise ValueError(f"There is no table to compare on. {_format_reasons(skipped)}".strip())
    return skipped


def _format_reasons(reasons: Mapping[str, str], max_items: int = 3) -> str:
    """Return the first `max_items` tables with their reasons, and a count of the others."""
    listed = "; ".join(f"{name} ({reason})" for name, reason in list(reasons.items())[:max_items])
    return f"{listed}; and {len(reasons) - max_items} more" if len(reasons) > max_items else listed
