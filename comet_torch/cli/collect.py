"""Co-train on labeled datasets, and store the meta-features and gains that train a ranker."""

import argparse
import sys
from pathlib import Path

from comet_torch.cli import arguments
from comet_torch.training.config import CollectConfig
lazy from comet_torch.training import datasets
lazy from comet_torch.training.collect import collect
lazy from comet_torch.training.datasets import Dataset, DatasetSource


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `collect`."""
    add, add_count = parser.add_argument, arguments.add_count
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="the directory for shards")
    arguments.add_dataset_arguments(parser)
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--suite", choices=arguments.SUITES, help="only this suite")
    group.add_argument("--openml", type=int, nargs="+", metavar="ID", help="these OpenML datasets")
    add_count(group, "--synthetic", "N tables drawn from the teacher's prior")
    arguments.add_ranker_arguments(parser, CollectConfig.ranker)
    add_count(parser, "--seeds", "one run for each", CollectConfig.seeds, nargs="+")
    add_count(parser, "--labels", "numbers of labeled rows", CollectConfig.label_counts, nargs="+")
    add_count(parser, "--rounds", "co-training rounds per run", CollectConfig.n_rounds)
    add_count(parser, "--keep", "candidates stored per round", CollectConfig.n_kept)
    arguments.add_worker_arguments(parser)


def run_command(args: argparse.Namespace) -> None:
    """Write the shards that do not exist yet, and print their count."""
    config = CollectConfig(
        preset=args.preset,
        ranker=args.ranker,
        seeds=tuple(args.seeds),
        label_counts=tuple(args.labels),
        n_rounds=args.rounds,
        n_kept=args.keep,
        meta_features=arguments.import_meta_features(args),
    )
    (tables, source), verbose = _select_datasets(args), sys.stderr.isatty()
    result = collect(tables, source, args.output, config, args.jobs, args.scheduler, verbose)
    for name, reason in result.failures.items():
        print(f"Skipped {name}: {reason}", file=sys.stderr)
    if not result.n_written + result.n_present:
        raise ValueError("No dataset could be used.")
    print(f"Wrote {result.n_written} shards to {args.output}; {result.n_present} existed.")


def _select_datasets(args: argparse.Namespace) -> tuple[list[Dataset], DatasetSource]:
    """Return the datasets that `args` names, and the source that loads them."""
    if args.synthetic:
        if args.folder:
            raise ValueError("Pass --synthetic or --folder; train takes several shard directories.")
        return datasets.list_synthetic_datasets(args.synthetic), datasets.generate_synthetic_table
    if not (args.folder or args.suite or args.openml):
        raise ValueError("Say which datasets to use: --synthetic, --folder, --suite or --openml.")
    if args.suite:
        return datasets.select_datasets(args.folder, datasets.load_suite(args.suite), args.target)
    openml_datasets = datasets.get_openml_datasets(args.openml or [])
    return datasets.select_datasets(args.folder, openml_datasets, args.target)
