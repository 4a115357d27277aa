"""A small, partly labeled table, and helpers for reading, editing and labeling files."""

import argparse

import numpy as np
import pandas as pd
import pyarrow as pa

from comet_torch.cli.arguments import add_table_arguments, build_options
from comet_torch.cli.main import main
from comet_torch.io.input_table import read_table
from comet_torch.io.options import ReadOptions


def make_customers(n_rows=160, n_labeled=60, classes=("no", "yes")):
    """Return a table whose first `n_labeled` rows have a label in `churn`, and all true classes."""
    rng = np.random.default_rng(0)
    class_indices = np.arange(n_rows) % len(classes)
    y_true = np.array(classes, dtype=object)[class_indices]
    frame = pd.DataFrame(
        {
            "amount": (rng.normal(3 + 2 * class_indices) * 700).round(2),
            "change": rng.normal(2 * class_indices - 1).round(1) + 0.0,
            "visits": rng.integers(0, 5000, n_rows),
            "joined": pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.permutation(n_rows), "D"),
            "city": rng.choice(["Zürich", "Köln", "São Paulo"], n_rows),
            "churn": np.where(np.arange(n_rows) < n_labeled, y_true, None),
        }
    )
    return frame, y_true


def read_with_flags(path, *options, target="churn"):
    """Read `path` as the command line does with the flags in `options`."""
    parser = argparse.ArgumentParser()
    add_table_arguments(parser)
    args = parser.parse_args([str(path), "--target", target, *options])
    return read_table(args.file, target, build_options(args, ReadOptions))


def write_table(table, path, added_columns):
    """Write a copy of the file of `table` to `path`, with `added_columns`."""
    with path.open("wb") as stream:
        table.write(stream, added_columns)


def get_output_labels(table):
    """Return the labels of `table` in the type that an output stores them in."""
    indices = table.labels.class_indices
    return table.raw.cast_to_target_type(table.labels.classes.tolist()).take(
        pa.array(indices, mask=indices < 0)
    )


def run_label_command(path, *options):
    """Run `comet-torch label` on `path` with the rule ranker, and return the exit status."""
    return main(["label", str(path), "--target", "churn", "--ranker", "rule", *map(str, options)])


def read_text_frame(path):
    """Read a CSV file with every cell as a string."""
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def set_csv_cells(path, column, rows, values):
    """Set `column` to `values` in `rows` of a CSV file, as a user does in a spreadsheet."""
    frame = read_text_frame(path)
    frame.loc[rows, column] = values
    frame.to_csv(path, index=False)


def read_error_line(capsys):
    """Return the only line that was printed to stderr."""
    (line,) = capsys.readouterr().err.splitlines()
    return line
