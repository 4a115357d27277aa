"""Train a ranker on shards or on tables of text, or a teacher, with TensorBoard logs."""

import argparse
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any

from comet_torch.cli.arguments import parse_count
from comet_torch.training import config as configs
lazy from comet_torch.training.baselines import describe_comparisons
lazy from comet_torch.training.datasets import Folder
lazy from comet_torch.training.shards import find_shards
lazy from comet_torch.training.text.corpus import read_corpus
lazy from comet_torch.training.train import train, train_teacher, train_text
lazy from comet_torch.training.trainer import EpochResult

_CONFIG_CLASSES: dict[str, Any] = {
    "neural": configs.TrainConfig,
    "forest": configs.ForestConfig,
    "teacher": configs.TeacherConfig,
    "text": configs.TextConfig,
    "text-forest": configs.TextForestConfig,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `train`."""
    add = parser.add_argument
    add("shards", type=Path, nargs="*", metavar="DIR", help="directories that collect wrote")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="the checkpoint to write")
    add("--force", action="store_true", help="replace an existing checkpoint")
    add("--kind", choices=list(_CONFIG_CLASSES), default="neural", help="default: %(default)s")
    add("--folder", type=Path, metavar="DIR", help="for the text kinds: labeled tables of text")
    target_help = "their labels (default: %(default)s)"
    add("--target", dest="label_column", default="target", metavar="COLUMN", help=target_help)
    add("--exclude-family", nargs="+", default=[], metavar="NAME", help="do not train on these")
    add("--log-dir", type=Path, metavar="DIR", help="for TensorBoard (default: runs/<FILE's name>)")
    add("--device", default="cpu", help="such as cuda (default: %(default)s)")

    def add_field(flag: str, field: str, help: str, **options: Any) -> None:
        """Add the option for a config `field`. Its help lists each kind's default."""
        classes = {kind: cls for kind, cls in _CONFIG_CLASSES.items() if hasattr(cls, field)}
        defaults = ", ".join(f"{kind} {getattr(cls, field)}" for kind, cls in classes.items())
        add(flag, dest=field, help=f"{help} (default: {defaults})", **options)

    count = {"type": parse_count, "metavar": "N"}
    add_field("--seed", "seed", "the random seed", **count)
    add_field("--epochs", "n_epochs", "the maximum number of epochs", **count)
    add_field("--learning-rate", "learning_rate", "its peak value", type=float, metavar="R")
    add_field("--minibatch", "minibatch_size", "rounds or tasks per step", **count)
    add_field("--patience", "patience", "epochs without improvement before stopping", **count)
    add_field("--loss", "loss", "the loss function", choices=["ranking", "pointwise"])
    add_field("--steps", "n_steps", "steps per epoch", **count)
    add_field("--tasks", "n_tasks", "training tasks", **count)
    add_field("--validation-share", "validation_share", "of the families", type=float, metavar="P")
    add_field("--embeddings", "embeddings", "a pretrained model, or none", metavar="MODEL")
    add_field("--start", "start", "a teacher checkpoint to start from", metavar="FILE")
    forest_help = "the paper's label (AUC gains 0.005) or the network's target"
    add_field("--forest-target", "target", forest_help, choices=["paper", "ranking"])


def run_command(args: argparse.Namespace) -> None:
    """Train the model of `args.kind`, and print how it compares with its baselines."""
    if args.output.exists() and not args.force:
        raise ValueError(f"{args.output} exists; pass --force to replace it.")
    is_text, config_class = args.kind.startswith("text"), _CONFIG_CLASSES[args.kind]
    if is_text != bool(args.folder) or (is_text and args.shards):
        raise ValueError("The text kinds learn from --folder DIR, and the other kinds do not.")
    if not is_text and (args.kind == "teacher") == bool(args.shards):
        raise ValueError("A ranker needs directories of shards, and a teacher takes none.")
    values = {field.name: vars(args).get(field.name) for field in fields(config_class)}
    config = config_class(**{name: value for name, value in values.items() if value is not None})
    training, source = (_train_on_text if is_text else _train_on_tabular)(args, config)
    hint = f"See its logs with: tensorboard --logdir {args.log_dir or 'runs'}"
    for line in describe_comparisons(training):
        print(line)
    print(f"Wrote {args.output}, trained on {source}. {hint}")


def _train_on_tabular(args: argparse.Namespace, config: Any) -> tuple[dict[str, Any], str]:
    """Train a ranker or a teacher, and return its training record and a description of its data."""
    shards = find_shards(args.shards, args.exclude_family) if args.shards else []
    options = {"device": args.device, "log_dir": args.log_dir, "on_epoch": _print_epoch}
    if not shards:
        return train_teacher(args.output, config, **options), "the prior"
    ranker = train(shards, args.output, config, **options)
    return ranker.provenance.training, f"{len(shards)} shards"


def _train_on_text(args: argparse.Namespace, config: Any) -> tuple[dict[str, Any], str]:
    """Train a text ranker, and return its training record and a description of its data."""
    source, verbose = Folder(args.folder, args.label_column), sys.stderr.isatty()
    tables = source.datasets()
    families = {table.family for table in tables}
    if unknown := set(args.exclude_family) - families:
        names = ", ".join(sorted(families))
        raise ValueError(f"There is no family {unknown.pop()!r} among {names}.")
    if not (tables := [table for table in tables if table.family not in args.exclude_family]):
        raise ValueError(f"{args.folder} has no table to learn from.")
    corpora = [read_corpus(source, table, config.embeddings, verbose) for table in tables]
    ranker = train_text(corpora, args.output, config, args.log_dir, _print_epoch)
    return ranker.provenance.training, f"{len(tables)} tables"


def _print_epoch(epoch: EpochResult) -> None:
    """Print the epoch's training loss and validation metrics on one line."""
    metrics = epoch.metrics["validation"].items()
    validation = ", ".join(f"{name.replace('_', ' ')} {value:.4f}" for name, value in metrics)
    line = f"Epoch {epoch.number}: loss {epoch.metrics['train']['loss']:.4f}"
    print(f"{line}; in validation, {validation}" if validation else line, flush=True)
