"""Reading a codebook, the user's list of classes, from a file of any format."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from comet_torch.io.charset import detect_certain_encoding, open_text
from comet_torch.io.column_names import NoSuchColumnError
from comet_torch.io.formats import split_suffix
from comet_torch.io.options import ReadOptions
from comet_torch.io.raw_table import RawTable, get_user_column_indices, read_raw_table
from comet_torch.preprocessing.cells import WHITESPACE, trim_cells
from comet_torch.preprocessing.codebook import CLASS_COLUMN, Codebook, to_codebook


def load_codebook(source: Any, encoding: str | None = None) -> Codebook | None:
    """Return the codebook in `source`: a path, comma-separated names, or a `to_codebook` input."""
    if not isinstance(source, str | os.PathLike):
        return None if source is None else to_codebook(source)
    if isinstance(source, str) and "," in source and not split_suffix(Path(source))[1]:
        return to_codebook(source.split(","))
    try:
        return _read_codebook_file(Path(source), encoding)
    except ValueError as error:
        raise ValueError(f"the codebook {Path(source)}: {error}") from error


def _read_codebook_file(path: Path, encoding: str | None) -> Codebook:
    """Read a table with a column `class`, or a .txt file with one class name per line."""
    if path.suffix.lower() == ".txt":
        content = path.read_bytes()
        with open_text(content, detect_certain_encoding(content, encoding)) as stream:
            lines = [line.strip(WHITESPACE) for line in stream if line.strip(WHITESPACE)]
        if not lines or not _is_table_header(lines[0]):
            return _parse_name_list(lines)
    try:
        raw = read_raw_table(path, CLASS_COLUMN, ReadOptions(encoding=encoding))
    except NoSuchColumnError as error:
        raise ValueError(f"{error}. The column of names must be called 'class'") from error
    indices = get_user_column_indices(raw.sheet)
    raw.check_encoding_is_certain(indices)
    names = [CLASS_COLUMN if i == raw.target_index else raw.sheet.header[i] for i in indices]
    columns = [raw.get_column(index).to_pylist() for index in indices]
    codebook = to_codebook(pd.DataFrame(columns, index=names, dtype=object).T)
    return replace(codebook, notes=(*codebook.notes, *_describe_skipped_rows(raw)))


def _is_table_header(line: str) -> bool:
    """Return whether `line` has several fields, one of which is `class`."""
    fields = [field.strip(f'{WHITESPACE}"').lower() for field in re.split(r"[,;\t|]", line)]
    return len(fields) > 1 and CLASS_COLUMN in fields


def _parse_name_list(lines: list[str]) -> Codebook:
    """Return a codebook with one class per line. A first line `class` is a header."""
    if not lines or lines[0].lower() != CLASS_COLUMN:
        return to_codebook(lines)
    note = f"The codebook's first line, {lines[0]!r}, was read as a header."
    advice = "If it is a class, move it to another line."
    return replace(to_codebook(lines[1:]), notes=(f"{note} {advice}",))


def _describe_skipped_rows(raw: RawTable) -> list[str]:
    """Return a note with the names in the rows that were taken for a footer or a header."""
    names = np.delete(trim_cells(raw.sheet.columns[raw.target_index]).to_pylist(), raw.row_indices)
    if not (skipped := [repr(name) for name in names.tolist() if name]):
        return []
    return [
        "These rows of the codebook look like a header or a footer, and are not classes: "
        f"{', '.join(skipped)}. To keep them, list the classes in a .txt file."
    ]
