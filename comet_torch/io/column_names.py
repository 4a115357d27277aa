"""Looking up a table's columns by name, ignoring differences of case and spacing."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import count

from comet_torch.io.comet_columns import COMET_COLUMNS, PROBA_PREFIX


class NoSuchColumnError(ValueError):
    """A requested column does not exist. `header` has the names that the table does have."""

    def __init__(self, message: str, header: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.header = header


@lru_cache(maxsize=1024)  # Every lookup of a column normalizes the whole header.
def normalize_column_name(name: str) -> str:
    """Return `name` in NFKC and lower case, with one space for any spaces and underscores."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def is_comet_column(name: str) -> bool:
    """Return whether `name` is one of the columns that this package adds to an output."""
    key, proba_prefix = normalize_column_name(name), normalize_column_name(PROBA_PREFIX)
    return key in map(normalize_column_name, COMET_COLUMNS) or key.startswith(f"{proba_prefix} ")


def find_columns(header: Sequence[str], name: str) -> list[int]:
    """Return the indices of the columns called `name`: exact matches, or else normalized ones."""
    exact = [index for index, cell in enumerate(header) if cell.strip() == name.strip()]
    key = normalize_column_name(name)
    return exact or [i for i, cell in enumerate(header) if normalize_column_name(cell) == key]


def require_columns(header: Sequence[str], name: str) -> list[int]:
    """Return the indices of the columns called `name`, or raise NoSuchColumnError."""
    if indices := find_columns(header, name):
        return indices
    raise create_missing_column_error(name, header)


def create_missing_column_error(name: str, header: Iterable[str]) -> ValueError:
    """Return an error that suggests the column most similar to `name`, or lists `header`."""
    names_by_key = {normalize_column_name(cell): cell.strip() for cell in header if cell.strip()}
    if not (names := list(names_by_key.values())):
        return ValueError("it is empty")
    advice = "" if name.isascii() else " (if letters look wrong, pass --encoding)"
    problem = f"no column is called {name!r}{advice}"
    if nearest := difflib.get_close_matches(normalize_column_name(name), names_by_key, n=1):
        return NoSuchColumnError(f"{problem}; did you mean {names_by_key[nearest[0]]!r}?", names)
    listing = ", ".join(repr(cell[:40]) for cell in names[:10]) + (", ..." if names[10:] else "")
    return NoSuchColumnError(f"{problem}; the columns are {listing}", names)


def get_row_width(row: Sequence[str]) -> int:
    """Return the number of cells in `row`, without its trailing blanks."""
    return next((index + 1 for index in reversed(range(len(row))) if row[index].strip()), 0)


def make_unique_names(header: Sequence[str]) -> list[str]:
    """Return `header` with blank and repeated names completed as `pandas.read_csv` does."""
    names: dict[str, None] = {}
    for index, cell in enumerate(header):
        name = stem = cell.strip() or f"Unnamed: {index}"
        repeat_count = 0
        while name in names:
            name = f"{stem}.{(repeat_count := repeat_count + 1)}"
        names[name] = None
    return list(names)


def assign_column_indices(header: Sequence[str], names: Collection[str]) -> dict[str, int]:
    """Return each name's index: its existing column's, or else the next one after `header`."""
    existing, free_indices = match_existing_columns(header, names), count(len(header))
    return {name: existing[name] if name in existing else next(free_indices) for name in names}


def match_existing_columns(header: Sequence[str], names: Collection[str]) -> dict[str, int]:
    """Return the index in `header` of each of `names` that it has.

    No two names get the same index, although `comet_proba_A` and `comet_proba_a` normalize to one.
    """
    matches: dict[str, int] = {}
    for normalize in (str.strip, normalize_column_name):
        indices = {normalize(header[index]): index for index in reversed(range(len(header)))}
        for name in names:
            index = indices.get(normalize(name))
            if name not in matches and index is not None and index not in matches.values():
                matches[name] = index
    return matches
