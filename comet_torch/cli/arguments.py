"""The options that several commands share, and the printing of their text or JSON output."""

import argparse
import json
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any

from comet_torch.io.options import ReadOptions
from comet_torch.preprocessing.column_rules import COLUMN_KINDS, DATE_ORDERS, DECIMAL_MARKS
from comet_torch.utils.embedding_names import ENGLISH_MODEL
lazy from comet_torch.utils.user_code import import_object

#: A parser, or one of its argument groups.
type Parser = argparse._ActionsContainer

FILE_HELP = "CSV, TSV, xlsx, Parquet, JSON Lines or ARFF"
SUITES = ("paper", "study", "tuning", "extra", "all")


def parse_count(text: str) -> int:
    """Return `text` as a non-negative integer."""
    if int(text) < 0:
        raise argparse.ArgumentTypeError(f"must not be negative, got {text}")
    return int(text)


def add_count(parser: Parser, flag: str, help: str, default: Any = None, **options: Any) -> None:
    """Add an option that takes a non-negative integer. Its `help` gains the `default`, if any."""
    help = help if default is None else f"{help} (default: %(default)s)"
    parser.add_argument(flag, type=parse_count, default=default, metavar="N", help=help, **options)


def add_repeatable(parser: Parser, flag: str, metavar: str, help: str, **options: Any) -> None:
    """Add an option that may be given several times, and collects its values in a list."""
    help = f"{help} (repeatable)"
    parser.add_argument(flag, action="append", default=[], metavar=metavar, help=help, **options)


def add_ranker_arguments(parser: Parser, ranker: str) -> None:
    """Add --preset, --meta-feature, and --ranker with the default `ranker`."""
    add = parser.add_argument
    add("--preset", choices=["default", "paper"], default="default", help="default: %(default)s")
    add("--ranker", default=ranker, help="a ranker's name or checkpoint (default: %(default)s)")
    add_meta_feature_argument(parser)


def add_meta_feature_argument(parser: Parser) -> None:
    """Add --meta-feature, whose functions `import_meta_features` loads."""
    add_repeatable(parser, "--meta-feature", "MODULE:FUNCTION", "a custom meta-feature")


def import_meta_features(args: argparse.Namespace) -> list[Any]:
    """Import and return the functions that --meta-feature names."""
    if args.meta_feature:
        add_working_directory_to_path()
    return [import_object(name) for name in args.meta_feature]


def add_working_directory_to_path() -> None:
    """Append the working directory to `sys.path`: last, so that it cannot shadow a library."""
    sys.path.append(str(Path.cwd()))


def add_dataset_arguments(parser: Parser) -> None:
    """Add the options that name a directory of labeled tables and their target column."""
    add = parser.add_argument
    add("--folder", type=Path, metavar="DIR", help="read tables from here, not from OpenML")
    add("--target", default="target", metavar="COLUMN", help="their labels (default: %(default)s)")


def add_worker_arguments(parser: Parser) -> None:
    """Add the options that choose local processes or a Dask cluster."""
    add = parser.add_argument
    add("--jobs", type=int, default=-1, metavar="N", help="local processes (default: one per core)")
    add("--scheduler", metavar="ADDRESS", help="run on the Dask cluster with this scheduler")


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    """Add FILE, --target, and one option for each field of `ReadOptions`."""
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help=FILE_HELP)
    add("--target", required=True, metavar="COLUMN", help="your labels: blank or ? if unlabeled")
    add = parser.add_argument_group("text (stored for later runs)").add_argument
    add(
        "--codebook",
        metavar="FILE",
        help="the classes: a table with the column class, and optionally description and keywords; "
        "or names such as billing,delivery. Text is then classified even with no labels",
    )
    embeddings_help = (
        "the pretrained text embedding model: none, a name on the Hugging Face Hub, or a "
        "directory (default: auto, which downloads one that suits the language)"
    )
    values: dict[str, Any] = {"const": ENGLISH_MODEL, "default": ReadOptions.embeddings}
    add("--embeddings", nargs="?", metavar="MODEL", help=embeddings_help, **values)
    group = parser.add_argument_group("reading the file (stored for later runs)")
    add_repeatable(group, "--ignore", "COLUMN", "a column that is neither used nor shown")
    add_repeatable(group, "--unlabeled", "VALUE", "a target value that means no label, such as TBD")
    add_repeatable(group, "--class", "VALUE", "a class name such as NA", dest="classes")
    kind_help = f"a column's type: {', '.join(COLUMN_KINDS)}"
    add_repeatable(group, "--kind", "COLUMN=KIND", kind_help, type=_parse_column_kind, dest="kinds")
    add_format_arguments(group)
    add = group.add_argument
    add("--case-sensitive", action="store_true", help="keep A and a apart in labels and categories")
    add("--forget-options", action="store_true", help="discard the options of earlier runs")


def add_format_arguments(parser: Parser) -> None:
    """Add the options that describe a file's format, which `predict` has too."""
    add = parser.add_argument
    add("--sheet", metavar="NAME", help="the sheet of a workbook, if several have the target")
    add("--decimal", choices=DECIMAL_MARKS, metavar="MARK", help="the decimal mark: . or ,")
    add("--dates", choices=DATE_ORDERS, help="the order in 01/02/2024")
    add("--encoding", metavar="NAME", help="such as cp1252 (default: detected)")
    add("--literal-quotes", action="store_true", help="read quotation marks in a CSV as plain text")


def _parse_column_kind(text: str) -> tuple[str, str]:
    """Return the column and the kind in `text`, which has the form COLUMN=KIND."""
    column, _, kind = text.rpartition("=")
    if not column or kind not in COLUMN_KINDS:
        kinds = ", ".join(COLUMN_KINDS)
        raise argparse.ArgumentTypeError(f"{text!r} is not COLUMN=KIND, with one of {kinds}")
    return column, kind


def build_options[Options: ReadOptions](args: argparse.Namespace, cls: type[Options]) -> Options:
    """Return an instance of `cls`, with each field taken from the argument of the same name."""
    values: dict[str, Any] = vars(args) | {"kinds": dict(vars(args).get("kinds", ()))}
    return cls(**{field.name: values[field.name] for field in fields(cls) if field.name in values})


def print_output(output: str | dict[str, Any]) -> None:
    """Print text, or a dictionary as JSON. Characters that stdout cannot encode are escaped."""
    text = output if isinstance(output, str) else json.dumps(output, indent=2)
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
