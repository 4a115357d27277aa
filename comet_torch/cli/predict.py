"""Label a file of any length with a saved model."""

import argparse
from pathlib import Path

from comet_torch.cli.arguments import FILE_HELP, add_format_arguments, build_options, print_output
from comet_torch.io.options import ReadOptions
lazy from comet_torch.labeling.predict import ACCURACY_NOTE, PredictSummary, predict_file
lazy from comet_torch.utils.messages import format_count, format_list, format_summary_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `predict`."""
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="the file that --save-model wrote")
    add("file", type=Path, metavar="FILE", help=FILE_HELP)
    add("-o", "--output", type=Path, metavar="OUT", help="default: NAME.predicted.EXT beside FILE")
    add("--force", action="store_true", help="replace an existing output")
    add("--json", action="store_true", help="print the summary as JSON")
    add_format_arguments(parser.add_argument_group("reading the file"))


def run_command(args: argparse.Namespace) -> None:
    """Label the file, and print the summary."""
    options = build_options(args, ReadOptions)
    summary = predict_file(args.model, args.file, args.output, options, args.force)
    print_output(summary.to_dict() if args.json else _format_summary(summary))


def _format_summary(summary: PredictSummary) -> str:
    """Return `summary` as lines with headings."""
    added = format_count(summary.row_count - summary.blank_count, "model label")
    counts = format_list(f"{name} ({count:,})" for name, count in summary.class_counts.items())
    lines = [("Added", f"{added}: {counts}")]
    if note := summary.threshold_note:
        blank = format_count(summary.blank_count, "row")
        lines.append(("Left blank", f"{blank} of {summary.row_count:,}. {note}"))
    if summary.drifted_columns:
        explanation = "These differ from the rows that the model learnt from."
        lines.append(("Drifted", f"{format_list(summary.drifted_columns)}. {explanation}"))
    lines += [("Accuracy", ACCURACY_NOTE), *(("Note", note) for note in summary.notes)]
    return format_summary_lines(lines, [str(summary.output_path)])
