"""Parse numbers and dates in chunks, so that no value depends on row order or chunk boundaries.

A column's *convention* is its decimal mark or date order. Conventions and unknown units are
inferred from sets that only grow, and so are the same in any order. If a later chunk changes the
format that an earlier one was parsed with, `ValueParser.restart` says so, and the table is parsed
once more with the complete sets.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from comet_torch.preprocessing import column_rules
from comet_torch.preprocessing.cells import describe_first_cell, sample_cells, to_text
from comet_torch.preprocessing.parsing import ValueFormat, get_only, get_unparsed_mask
from comet_torch.preprocessing.value_parsers import MAGNITUDES, list_units

# A column with this many unparsed cells is not of the kind that the model was trained on.
_MAX_UNPARSED_FRACTION, _MIN_UNPARSED_COUNT = 0.5, 10
_CONVENTIONS = frozendict(number=column_rules.DECIMAL_MARKS, date=column_rules.DATE_ORDERS)
_OPTION_NAMES = frozendict(number="decimal", date="dates")


@dataclass(frozen=True, kw_only=True)
class FileConventions:
    """The user's options for a whole file, and the decimal mark that its format suggests."""

    decimal: str | None = None
    dates: str | None = None
    format_decimal: str | None = None


@dataclass
class _CellErrors:
    """The number of cells with one kind of error, and a description of the first."""

    count: int = 0
    example: str = ""

    def add(self, text: pa.Array, mask: np.ndarray, index: pd.Index) -> None:
        """Count the cells of `text` in `mask`. `index` has their row labels."""
        if mask.any():
            self.count += int(mask.sum())
            self.example = self.example or describe_first_cell(text, mask, index)


@dataclass
class _ColumnState:
    """What is known of one column: from the model (`stored_*`), and from the chunks so far.

    `detected` has the conventions that unambiguous cells imply.
    """

    kind: str
    stored_format: ValueFormat | None
    stored_convention: str | None
    detected: set[str] = field(default_factory=set)
    unknown_units: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.reset_counts()

    def reset_counts(self) -> None:
        """Begin a pass over the table. The detected conventions and units are kept."""
        self.used_formats: list[ValueFormat] = []
        self.filled_count, self.unparsed, self.ambiguous = 0, _CellErrors(), _CellErrors()

    def detect_conventions(self, text: pa.Array) -> None:
        """Add the conventions that the cells of `text` imply to `detected`."""
        detect = ValueFormat(self.kind).detect_conventions
        if self.kind == "number":
            self.detected = self.detected or detect(sample_cells(text))
            # Patterns are slow, and a cell with just one detected mark can imply nothing new.
            masks = [
                pc.greater(pc.count_substring(text, mark), int(mark in self.detected))
                for mark in column_rules.DECIMAL_MARKS
            ]
            text = text.filter(pc.or_(*masks))
        if len(text):
            self.detected |= detect(text)

    def parse_cells(self, value_format: ValueFormat, text: pa.Array, utc: bool) -> np.ndarray:
        """Parse each cell with the first syntax that fits it, beginning with the stored one."""
        convention = value_format.convention or self.stored_convention or _CONVENTIONS[self.kind][0]
        formats = [replace(value_format, convention=convention), ValueFormat("truth")]
        if self.kind == "date":
            return formats[0](text, utc)
        if not self.stored_format:
            formats.insert(1, ValueFormat("duration"))
        elif self.stored_format.syntax == "duration":
            formats.insert(0, self.stored_format)
        values = np.array(formats[0](text))
        for fallback in formats[1:]:
            if (unparsed_mask := get_unparsed_mask(text, values)).any():
                values[unparsed_mask] = fallback(text.filter(unparsed_mask))
        return values


class ValueParser:
    """Parses the number and date columns of one table.

    Parameters
    ----------
    columns : the kind and the stored format of each column, by name
    conventions : those of a file, whose cells may override the stored conventions. With None, the
        rows may be one partition of many, so the stored ones apply and a conflict is an error
    """

    def __init__(
        self,
        columns: Mapping[Hashable, tuple[str, ValueFormat | None]],
        rules: column_rules.ColumnRules,
        conventions: FileConventions | None,
    ) -> None:
        self._file, self._utc, self._states = conventions, rules.utc, dict[Hashable, _ColumnState]()
        formats = [stored for _, stored in columns.values() if stored and stored.convention]
        table_conventions = {
            kind: get_only({stored.convention for stored in formats if stored.kind == kind})
            or getattr(rules, option_name)
            for kind, option_name in _OPTION_NAMES.items()
        }
        for name, (kind, stored) in columns.items():
            convention = (stored and stored.convention) or table_conventions[kind]
            self._states[name] = _ColumnState(kind, stored, convention)

    @property
    def proven_decimal(self) -> str | None:
        """The decimal mark that the cells imply, if they imply exactly one."""
        return get_only({*s.detected for s in self._states.values() if s.kind == "number"})

    @property
    def notes(self) -> list[str]:
        """A message for each column that has unparsed cells."""
        return [
            f"In column {name!r}, cells that could not be read count as missing: "
            f"{state.unparsed.count:,}, such as {state.unparsed.example}."
            for name, state in self._states.items()
            if state.unparsed.count
        ]

    def parse(self, columns: Mapping[Hashable, pd.Series]) -> dict[Hashable, np.ndarray]:
        """Parse one chunk. The conventions of all its columns are detected before any is parsed."""
        texts = {name: to_text(column) for name, column in columns.items()}
        for name, text in texts.items():
            self._states[name].detect_conventions(text)
        return {name: self._parse_column(name, texts[name], columns[name].index) for name in texts}

    def restart(self) -> bool:
        """After the last chunk, return whether to parse the table again, and if so prepare to."""
        states = self._states.values()
        if all(used == self._resolve_format(s) for s in states for used in s.used_formats):
            return False
        for state in states:
            state.reset_counts()
        return True

    def check_values(self) -> None:
        """After the last chunk, raise ValueError if a column was ambiguous or mostly unparsed."""
        for name, state in self._states.items():
            count, min_count = state.unparsed.count, _MIN_UNPARSED_COUNT
            if self._file or not state.stored_format:
                min_count = min(min_count, state.filled_count)
            if count and count >= max(min_count, _MAX_UNPARSED_FRACTION * state.filled_count):
                raise ValueError(
                    f"column {name!r} was learnt as a {state.kind}, but holds values such as "
                    f"{state.unparsed.example}; correct it, or leave it blank"
                )
            if state.ambiguous.count:
                raise self._create_ambiguity_error(name, state)

    def _create_ambiguity_error(self, name: Hashable, state: _ColumnState) -> ValueError:
        kind, option, example = state.kind, _OPTION_NAMES[state.kind], state.ambiguous.example
        message = f"in column {name!r}, the {kind} {example} can be read in two ways"
        if stored := state.stored_convention:
            conflict = f"the model was saved with {option}={stored!r}"
            message += f": {conflict}, which this table contradicts"
        if self._file:
            return column_rules.AmbiguityError(message, [(option, x) for x in _CONVENTIONS[kind]])
        return ValueError(f"{message}; convert the column to {kind}s before predicting")

    def _parse_column(self, name: Hashable, text: pa.Array, index: pd.Index) -> np.ndarray:
        """Parse one chunk of the column `name`, and record its units, format and errors."""
        value_format = self._resolve_format(state := self._states[name])
        values = state.parse_cells(value_format, text, self._utc)
        unparsed_mask = get_unparsed_mask(text, values)
        if state.kind == "number" and unparsed_mask.any():
            state.unknown_units |= list_units(text.filter(unparsed_mask))
            if value_format != (value_format := self._resolve_format(state)):
                values = state.parse_cells(value_format, text, self._utc)
                unparsed_mask = get_unparsed_mask(text, values)
        state.filled_count += (filled_count := len(text) - text.null_count)
        if filled_count and value_format not in state.used_formats:
            state.used_formats.append(value_format)
        state.unparsed.add(text, unparsed_mask, index)
        if value_format.convention is None:
            state.ambiguous.add(text, _find_ambiguous(value_format, text), index)
        return values

    def _resolve_format(self, state: _ColumnState) -> ValueFormat:
        """Return the format to parse a column with, given the chunks so far."""
        convention, stored = self._resolve_convention(state), state.stored_format
        if state.kind == "date":
            return ValueFormat("any date", convention=convention)
        units = (stored and stored.units) or MAGNITUDES
        # A model that knows no unit takes the one that all cells share. Mixed units stay unparsed.
        if units == MAGNITUDES and len(state.unknown_units) == 1:
            units = {**units, **dict.fromkeys(state.unknown_units, 1.0)}
        return ValueFormat("number", dict(units), convention)

    def _resolve_convention(self, state: _ColumnState) -> str | None:
        """Return the decimal mark or date order, or None if it is unknown or contradicted."""
        kind, stored, states = state.kind, state.stored_convention, self._states.values()
        if option := self._file and getattr(self._file, _OPTION_NAMES[kind]):
            return get_only(state.detected) or option
        similar = (s for s in states if (s.kind, s.stored_convention) == (kind, stored))
        detected = state.detected or {*other.detected for other in similar}
        if not self._file and stored:
            return get_only(detected | {stored})
        if detected or kind == "date":
            return get_only(detected) if detected else stored
        format_decimal = self._file.format_decimal if self._file else column_rules.DECIMAL_MARKS[0]
        return get_only({stored, format_decimal} - {None})


def _find_ambiguous(value_format: ValueFormat, text: pa.Array) -> np.ndarray:
    """Return a mask of the cells whose value depends on the decimal mark or date order."""
    conventions = _CONVENTIONS[value_format.kind]
    first, second = (replace(value_format, convention=x)(text) for x in conventions)
    return (first != second) & pd.notna(first)
