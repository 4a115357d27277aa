"""The naming scheme that links an input file, its outputs and their journals."""

import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from comet_torch.annotations.history import INPUT_SOURCE_ID
from comet_torch.io.formats import get_output_suffixes, split_suffix

JOURNAL_SUFFIX = ".answers"
PREDICTED_SUFFIX = ".predicted"


@dataclass(frozen=True)
class RunName:
    """A parsed file name: NAME.EXT is run 0, NAME.labeled.EXT run 1, NAME.labeled-2.EXT run 2."""

    stem: str
    number: int

    @classmethod
    def from_path(cls, path: Path) -> Self:
        """Parse the name of the table file at `path`."""
        name = split_suffix(path)[0]
        match = re.fullmatch(r"(.*)\.labeled(?:-(\d{1,6}))?", name)
        return cls(match[1], int(match[2] or 1)) if match else cls(name, 0)

    def get_source_id(self, is_output: bool) -> str:
        """Return the `source_id` of annotations that are entered in this file."""
        if self.number:
            return f"f{self.number}"
        return f"x{zlib.crc32(ascii(self.stem).encode()):x}" if is_output else INPUT_SOURCE_ID


def get_default_output_path(path: Path) -> Path:
    """Return the path that a labeling run on `path` writes by default."""
    name = RunName.from_path(path)
    infix = f".labeled-{name.number + 1}" if name.number else ".labeled"
    return path.parent / (name.stem + infix + get_output_suffixes(path)[0])


def get_prediction_source(path: Path) -> Path | None:
    """Return NAME.EXT for NAME.predicted.EXT, the default output of `predict`, or else None."""
    name, suffix = split_suffix(path)
    source_name = name.removesuffix(PREDICTED_SUFFIX)
    return path.with_name(source_name + suffix) if source_name != name else None


def hash_file_name(path: Path) -> str:
    """Return the hash by which an output identifies its input file."""
    return f"{zlib.crc32(ascii(path.name).encode()):08x}"


def get_journal_path(table_path: Path) -> Path:
    """Return the path of the journal in which the review page of `table_path` saves."""
    return table_path.with_name(table_path.name + JOURNAL_SUFFIX)


def get_journal_table_path(journal_path: Path) -> Path:
    """Return the table file that `journal_path` belongs to. Any other path is returned as is."""
    name = journal_path.name
    return journal_path.with_name(name.removesuffix(JOURNAL_SUFFIX) or name)


def find_related_files(primary_path: Path) -> tuple[list[Path], list[Path]]:
    """Return the input and the other outputs beside `primary_path`, and all their journals."""
    primary_name = RunName.from_path(primary_path)
    suffixes = {suffix.lower() for suffix in get_output_suffixes(primary_path)}
    table_paths, journal_paths = [], []
    for path in sorted(primary_path.parent.glob("*")):
        table_path = get_journal_table_path(path)
        name, suffix = RunName.from_path(table_path), get_output_suffixes(table_path)[0].lower()
        # NAME.csv and NAME.arff are two inputs, although their outputs have the same names.
        is_other_input = name.number == primary_name.number == 0 and table_path != primary_path
        is_related = name.stem == primary_name.stem and suffix in suffixes and not is_other_input
        if not is_related or not path.is_file():
            continue
        if path != table_path:
            journal_paths.append(path)
        elif path.name != primary_path.name:
            table_paths.append(path)
    return table_paths, journal_paths
