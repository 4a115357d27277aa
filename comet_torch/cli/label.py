"""Predict the missing labels of a table, and estimate their accuracy."""

import argparse
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from comet_torch.cli import arguments
from comet_torch.labeling.options import LabelOptions
lazy from comet_torch.cotraining.rankers.loading import load_ranker
lazy from comet_torch.labeling.api import label_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `label`."""
    add_labeling_arguments(parser)
    add = parser.add_argument
    add("--force", action="store_true", help="replace an existing output, report or model")
    add("--json", action="store_true", help="print the summary as JSON")
    group = parser.add_argument_group("rows to label next, marked in comet_review")
    sample_help = "random rows, to estimate the accuracy; 0 abandons an unfinished sample"
    arguments.add_count(group, "--sample", sample_help)
    arguments.add_count(group, "--review", "the rows whose labels would help most", default=0)


def add_labeling_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that `label` and `review` share."""
    arguments.add_table_arguments(parser)
    add = parser.add_argument_group("the output").add_argument
    add("-o", "--output", type=Path, metavar="OUT", help="default: NAME.labeled.EXT beside FILE")
    add("--report", type=Path, metavar="PAGE.html", help="also write a self-contained report")
    add("--save-model", type=Path, metavar="FILE", help="also save the model, for 'predict'")
    add("--by", metavar="COLUMN", help="estimate class prevalence in each group, such as a month")
    add("--min-accuracy", type=float, metavar="P", help="predict only rows that reach accuracy P")
    add("--min-confidence", type=float, metavar="P", help="predict only rows with confidence >= P")
    add("--probabilities", action="store_true", help="add a column for each class's probability")
    add("--explain", action="store_true", help="add a short reason beside each label")
    group = parser.add_argument_group("the model")
    add = group.add_argument
    add("--sampled", action="store_true", help="your labels in FILE are a random sample of it")
    arguments.add_repeatable(group, "--learn-from", "FILE", "also train on its labels", type=Path)
    weight_help = "weight a class, as in fraud=5 (repeatable); or 'balanced'"
    add("--class-weight", action=_ClassWeightAction, metavar="CLASS=FACTOR", help=weight_help)
    arguments.add_ranker_arguments(group, str(LabelOptions.ranker))
    add("--teacher", type=Path, metavar="FILE", help="a custom teacher checkpoint")
    arguments.add_count(group, "--seed", "the random seed", LabelOptions.seed)
    add("--jobs", type=int, default=LabelOptions.jobs, metavar="N", help="cores (default: all)")
    parser.set_defaults(min_confidence=LabelOptions.min_confidence, verbose=sys.stderr.isatty())


class _ClassWeightAction(argparse.Action):
    """Collects each CLASS=FACTOR in a dictionary, or stores "balanced"."""

    def __call__(self, parser: Any, args: argparse.Namespace, text: Any, flag: Any = None) -> None:
        name, _, factor = text.rpartition("=")
        weights = args.class_weight or {}
        try:
            args.class_weight = text if text == "balanced" else {**weights, name: float(factor)}
        except ValueError, TypeError:
            raise argparse.ArgumentError(self, "give either CLASS=FACTOR or balanced") from None


def run_command(args: argparse.Namespace) -> None:
    """Label the file, and print the summary."""
    summary = label_file(args.file, args.target, build_label_options(args))
    arguments.print_output(asdict(summary) if args.json else str(summary))


def build_label_options(args: argparse.Namespace) -> LabelOptions:
    """Return the options in `args`. The ranker is loaded if it uses custom meta-features."""
    options = arguments.build_options(args, LabelOptions)
    if functions := arguments.import_meta_features(args):
        ranker = load_ranker(args.ranker, args.preset, functions)
        # Otherwise keep the name, which also selects the ranker for text.
        if getattr(ranker, "meta_features", ()):
            return replace(options, ranker=ranker)
    return options
