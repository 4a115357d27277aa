"""Hold out some of your labels, and compare CoMet with simpler baselines on your table."""

import argparse
import sys

from comet_torch.cli import arguments
from comet_torch.io.options import ReadOptions
from comet_torch.utils.embedding_names import AUTO_EMBEDDINGS
lazy from comet_torch.annotations.loading import check_no_conflicts, load_annotations
lazy from comet_torch.evaluation.evaluate import EvaluationResult, evaluate_table
lazy from comet_torch.preprocessing.codebook import CodebookEntry


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `evaluate`."""
    add = parser.add_argument
    arguments.add_table_arguments(parser)
    arguments.add_count(parser, "--labels", "labels to train on (default: up to 100)")
    arguments.add_count(parser, "--splits", "train-test splits", default=10)
    add("--ranker", help="a ranker's name or checkpoint, to compare with the shipped network")
    arguments.add_meta_feature_argument(parser)
    add("--jobs", type=int, default=-1, metavar="N", help="cores (default: all)")
    arguments.add_count(parser, "--seed", "the random seed", default=0)
    add("--json", action="store_true", help="print the result as JSON")


def run_command(args: argparse.Namespace) -> None:
    """Evaluate every method on the file's labels, and print the result."""
    store = load_annotations(args.file, args.target, arguments.build_options(args, ReadOptions))
    check_no_conflicts(store)
    table, rows = store.table, store.file.distinct_row_indices
    class_indices, queried_mask = store.get_evaluation_labels()
    label_rules, names = table.raw.label_rules, table.labels.classes.tolist()
    result = evaluate_table(
        table.features.iloc[rows],
        class_indices[rows],
        queried_mask[rows],
        table.rules,
        n_labels=args.labels,
        n_splits=args.splits,
        seed=args.seed,
        verbose=sys.stderr.isatty(),
        ranker=args.ranker,
        classes=[label_rules.find_entry(name) or CodebookEntry(name) for name in names],
        embeddings=str(table.raw.options.embeddings or AUTO_EMBEDDINGS),
        meta_features=arguments.import_meta_features(args),
        n_jobs=args.jobs,
        has_codebook=label_rules.codebook is not None,
    )
    for warning in store.warnings:
        print(warning, file=sys.stderr)
    arguments.print_output(result.to_dict() if args.json else _format_result(result))


def _format_result(result: EvaluationResult) -> str:
    """Return a table of each method's metrics, followed by the verdicts."""
    width = max(map(len, result.methods)) + 2
    lines = [
        f"{result.n_splits} splits, each learning from {result.n_labeled} labelled and "
        f"{result.n_pool:,} unlabelled rows, tested on {result.n_test:,} others.",
        "Means, with 90% intervals:\n",
        f"{'':{width}}{'accuracy':17}{'AUC':17}AUC minus the random forest's",
    ]
    for name, metrics in result.methods.items():
        accuracy, auc, gain = metrics["accuracy"], metrics["auc"], metrics["auc_over_forest"]
        cells = [f"{estimate.mean:.3f} ± {estimate.margin:.3f}" for estimate in (accuracy, auc)]
        if name != "random forest":
            cells.append(f"{gain.mean:+.3f} ± {gain.margin:.3f}")
        lines.append(f"{name:{width}}{'    '.join(cells)}")
    return "\n".join([*lines, "", *result.verdicts])
