"""Compare rankers with each other and with baselines, on labeled tables."""

import argparse
import json
import sys
from pathlib import Path

from comet_torch.cli import arguments
lazy from comet_torch.training.comparison.compare import CHART_FILENAME, RUNS_FILENAME, compare


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `compare`."""
    add = parser.add_argument
    add("rankers", nargs="+", metavar="RANKER", help="a name, a checkpoint, or MODULE:OBJECT")
    arguments.add_dataset_arguments(parser)
    add("--suite", choices=arguments.SUITES, help="only this suite")
    add("--preset", choices=["default", "paper", "text"], help="default: the checkpoint's")
    arguments.add_meta_feature_argument(parser)
    output_help = "for the results, and to resume from (default: %(default)s)"
    add("-o", "--output", type=Path, default="comparison", metavar="DIR", help=output_help)
    arguments.add_count(parser, "--seeds", "splits of each table (default: 10, on text 3)")
    arguments.add_count(parser, "--labels", "labeled rows in each split", default=100)
    add("--skip-seen", action="store_true", help="exclude tables that a ranker was trained on")
    add("--json", action="store_true", help="print the differences as JSON")
    arguments.add_worker_arguments(parser)


def run_command(args: argparse.Namespace) -> None:
    """Run or resume the comparison, and print its result."""
    if any(":" in name for name in args.rankers):
        arguments.add_working_directory_to_path()
    result = compare(
        args.rankers,
        args.folder,
        args.suite,
        target=args.target,
        preset=args.preset,
        meta_features=arguments.import_meta_features(args),
        output=args.output,
        n_seeds=args.seeds,
        n_labels=args.labels,
        skip_seen=args.skip_seen,
        n_jobs=args.jobs,
        scheduler=args.scheduler,
        verbose=sys.stderr.isatty(),
    )
    runs, chart = str(args.output / RUNS_FILENAME), str(args.output / CHART_FILENAME)
    data = {
        "preset": result.preset,
        "metric": result.metric,
        "means": result.by_table.mean().to_dict(),
        "differences": json.loads(result.differences.to_json(orient="records")),
        "skipped": result.skipped,
        "runs": runs,
        "chart": chart,
    }
    arguments.print_output(data if args.json else f"{result}\n\nWrote {runs} and {chart}.")
