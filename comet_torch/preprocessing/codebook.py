"""The codebook: the user's list of classes, which exists before any row has a label."""

import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from comet_torch.preprocessing.cells import WHITESPACE, normalize_value

MAX_CLASSES = 200
CLASS_COLUMN = "class"
_COLUMNS = (CLASS_COLUMN, "description", "keywords")
_DESCRIPTION_ALIASES = ("descriptions", "definition", "definitions")
_COLUMN_ALIASES = dict.fromkeys(_DESCRIPTION_ALIASES, "description") | {"keyword": "keywords"}
_KEYWORD_SEPARATOR = r"[,;\n\uff0c\u3001\u060c]"  # Includes Chinese, Japanese and Arabic commas.


@dataclass(frozen=True)
class CodebookEntry:
    """One class of a codebook. `shortcut` is its key sequence on the review page."""

    name: Any
    description: str = ""
    keywords: tuple[str, ...] = ()
    shortcut: str = ""


@dataclass(frozen=True)
class Codebook:
    """An ordered list of classes. `notes` name ignored parts of its source, and are not stored."""

    entries: tuple[CodebookEntry, ...]
    notes: tuple[str, ...] = field(default=(), compare=False)

    @property
    def names(self) -> list[Any]:
        """The class names, in order."""
        return [entry.name for entry in self.entries]

    def to_rows(self) -> list[list[str]]:
        """Return the stored form in outputs and journals: name, shortcut, description, keywords."""
        return [[str(e.name), e.shortcut, e.description, *e.keywords] for e in self.entries]

    @classmethod
    def from_rows(cls, rows: Iterable[Iterable[Any]]) -> Codebook:
        """Return the codebook for the result of `to_rows`."""
        entries = []
        for row in rows:
            name, shortcut, description, *keywords = map(str, row)
            entries.append(CodebookEntry(name, description, tuple(keywords), shortcut))
        return cls(tuple(entries))

    def index_entries(self, case_sensitive: bool) -> dict[Hashable, CodebookEntry]:
        """Return the entries by normalized class name.

        Raise ValueError if a class has two different entries, or the class count is out of range.
        """
        entries: dict[Hashable, CodebookEntry] = {}
        for entry in self.entries:
            first = entries.setdefault(normalize_class_name(entry.name, case_sensitive), entry)
            if (first.description, first.keywords) != (entry.description, entry.keywords):
                raise ValueError(f"The codebook lists the class {entry.name!r} twice. Remove one.")
        if not 2 <= len(entries) <= MAX_CLASSES:
            raise ValueError(
                f"The codebook must list from 2 to {MAX_CLASSES} classes, and has {len(entries):,}."
            )
        return entries


def normalize_class_name(name: Any, case_sensitive: bool) -> str:
    """Return a key that is equal for all spellings of a class, including 1, 1.0 and "1"."""
    return normalize_value(str(name), case_sensitive)


def to_codebook(source: Any) -> Codebook:
    """Convert a list of names, a dict of descriptions, or a DataFrame with a `class` column."""
    if isinstance(source, Codebook):
        return source
    if isinstance(source, pd.DataFrame):
        return _parse_frame(source)
    if isinstance(source, str | bytes) or not isinstance(source, Iterable):
        raise ValueError(
            "codebook must be a list of class names, a dict of their descriptions, a DataFrame or "
            f"a file, not {source!r}."
        )
    names = sorted(source, key=str) if isinstance(source, set | frozenset) else list(source)
    frame = pd.Series(names, dtype=object).to_frame(CLASS_COLUMN)
    if isinstance(source, Mapping):
        frame["description"] = pd.Series(list(source.values()), dtype=object)
    return _parse_frame(frame)


def _parse_frame(frame: pd.DataFrame) -> Codebook:
    """Return the codebook with one entry for each non-empty row of `frame`."""
    frame = frame.rename(columns=lambda name: str(name).strip(WHITESPACE).lower())
    frame = frame.rename(columns=_COLUMN_ALIASES)
    if list(frame.columns).count(CLASS_COLUMN) != 1:
        raise ValueError(
            "A codebook needs one column called 'class', and may have 'description' and "
            f"'keywords'. This one has {list(frame.columns)[:10]}."
        )
    entries = []
    for row in frame.astype(object).to_numpy():
        [name], descriptions, keywords = (row[frame.columns == column] for column in _COLUMNS)
        if not np.isscalar(name) and name is not None and name is not pd.NA:
            raise ValueError(f"A class's name must be text or a number, not {name!r}.")
        entry = parse_codebook_entry(name, " ".join(map(_format_cell, descriptions)), keywords)
        if _format_cell(name):
            entries.append(entry)
        elif entry.description or entry.keywords:
            excerpt = (entry.description or entry.keywords[0])[:40]
            raise ValueError(f"The codebook's line with {excerpt!r} names no class.")
    filled_names = [name for name, column in frame.items() if any(map(_format_cell, column))]
    unused_names = ", ".join(repr(name) for name in filled_names if name not in _COLUMNS)
    note = (
        f"These columns of the codebook are not used: {unused_names}. The model reads only "
        "'class', 'description' (or 'definition') and 'keywords'."
    )
    return Codebook(tuple(entries), (note,) if unused_names else ())


def parse_codebook_entry(name: Any, description: Any, keywords: Any) -> CodebookEntry:
    """Return the entry for three cells. `keywords` is a list or a comma-separated string."""
    words = filter(None, map(_format_cell, re.split(_KEYWORD_SEPARATOR, _format_cell(keywords))))
    name = _format_cell(name) if isinstance(name, str) else name
    return CodebookEntry(name, _format_cell(description), tuple(words))


def _format_cell(cell: Any) -> str:
    """Return `cell` as one line of text. A list is joined with commas, and NaN becomes ""."""
    if isinstance(cell, list | tuple | set | np.ndarray):
        return ", ".join(map(_format_cell, cell))
    return "" if pd.isna(cell) else " ".join(str(cell).strip(WHITESPACE).split())
