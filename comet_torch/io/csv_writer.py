"""Writing a delimited file with added columns. The input's cells keep their quotes and spaces.

A *record* is the source text of one row, without its line terminator.
"""

import codecs
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import batched
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from comet_torch.io.charset import DetectedCharset
from comet_torch.io.column_names import assign_column_indices
from comet_torch.io.csv_dialect import NO_SEPARATOR, QUOTED_CELL_PATTERN, CsvDialect
from comet_torch.io.sheet import SheetUpdate
from comet_torch.preprocessing.cells import FORMULA_PATTERN, match_value, replace_patterns

_BATCH_ROW_COUNT = 20_000
_SYLK_SIGNATURE = "ID"  # Excel opens a file that starts with these letters as SYLK, not as CSV.

type _Columns = list[pa.ChunkedArray | pa.Array]


@dataclass(kw_only=True)
class CsvLayout:
    """How a file was saved, so that its labeled copy is saved the same way.

    Attributes
    ----------
    separator : the output's, which differs from the dialect's only for a file of one column
    preamble, header_record : the records above the header, and the header's if there is one
    has_ragged_rows : a line that is not empty has more or fewer cells than the header
    """

    charset: DetectedCharset = field(default_factory=DetectedCharset)
    dialect: CsvDialect = field(default_factory=CsvDialect)
    separator: str = ","
    line_terminator: str = "\r\n"
    preamble: list[str] = field(default_factory=list)
    header_record: str | None = None
    has_ragged_rows: bool = False

    @property
    def can_quote(self) -> bool:
        """Whether the output's cells may be enclosed in quotation marks."""
        return not self.dialect.has_literal_quotes or self.dialect.separator == NO_SEPARATOR

    def format_cells(self, cells: pa.Array | pa.ChunkedArray) -> list[str]:
        """Return `cells` as source text, with quotes only where they are needed."""
        cells = cells.fill_null("")
        if self.can_quote:
            pattern = f'["\r\n{self.separator}]' + ("|^ " if self.dialect.is_padded else "")
            escaped = pc.replace_substring(cells, '"', '""')
            quoted = pc.binary_join_element_wise('"', escaped, '"', "")
            cells = pc.if_else(pc.match_substring_regex(cells, pattern), quoted, cells)
        return cells.to_numpy(zero_copy_only=False).tolist()

    def split_record(self, record: str) -> list[str]:
        """Return the source text of each cell of `record`."""
        if self.dialect.separator == NO_SEPARATOR:
            is_quoted = record.startswith('"') and not self.dialect.has_literal_quotes
            needs_quotes = not is_quoted and ('"' in record or self.separator in record)
            return ['"' + record.replace('"', '""') + '"' if needs_quotes else record]
        if self.dialect.has_literal_quotes or '"' not in record:
            return record.split(self.separator)
        return self._cell_pattern.findall(record + self.separator)

    def patch_record(self, record: str, width: int, changes: dict[int, str]) -> str:
        """Return `record` with `width` cells, and with the source text in `changes` by index."""
        cells = self.split_record(record)[:width]
        cells += [""] * (width - len(cells))
        for index, text in changes.items():
            cells[index] = text
        return self.separator.join(cells)

    def join_rows(self, rows: Iterable[Sequence[str]]) -> str:
        """Return `rows` of source text as terminated lines."""
        return self.line_terminator.join(map(self.separator.join, rows)) + self.line_terminator

    @cached_property
    def _cell_pattern(self) -> re.Pattern[str]:
        """Matches one cell of a record, and the separator after it."""
        separator, padding = re.escape(self.separator), " *" if self.dialect.is_padded else ""
        return re.compile(f"({padding}{QUOTED_CELL_PATTERN}|[^{separator}]*){separator}")


class CsvWriter:
    """Writes a file in one chunk or in several. The header is written with the first."""

    def __init__(self, layout: CsvLayout, header: Sequence[str]) -> None:
        self._layout, self._header = layout, header
        self._encoder: codecs.IncrementalEncoder | None = None

    def write(
        self, columns: _Columns, records: Iterable[str] | None, file: BinaryIO, update: SheetUpdate
    ) -> None:
        """Write one chunk with `update` applied. `records` is None if `columns` reproduce them."""
        indices = assign_column_indices(self._header, update.columns)
        updated = {}
        for name, index in indices.items():
            updated[index] = self._convert_to_text(update.columns[name], update.decimal)
            is_float = pa.types.is_floating(update.columns[name].type)
            if name == update.target and index < len(columns) and not is_float:
                # The user's own labels are not escaped.
                unchanged_mask = pc.equal(update.columns[name].cast(pa.string()), columns[index])
                updated[index] = pc.if_else(unchanged_mask, columns[index], updated[index])
        if not self._encoder:
            # Without the byte-order mark, Excel would assume the local code page.
            needs_mark = self._layout.charset.is_ascii and not _is_ascii(update)
            encoding = "utf-8-sig" if needs_mark else self._layout.charset.encoding
            self._encoder = codecs.getincrementalencoder(encoding)()
            new_names = [name for name, index in indices.items() if index >= len(self._header)]
            file.write(self._encoder.encode(self._format_header(new_names)))
        if records is None:
            texts = self._format_columns([*(dict(enumerate(columns)) | updated).values()])
        else:
            texts = self._patch_records(records, columns, updated)
        for text in texts:
            file.write(self._encoder.encode(text))

    def _format_header(self, new_names: list[str]) -> str:
        """Return the lines of the preamble, and of the header extended by `new_names`."""
        layout = self._layout
        names = layout.format_cells(pa.array([*self._header, *new_names], pa.string()))
        if layout.header_record is not None:
            names[: len(self._header)] = layout.split_record(layout.header_record)
        elif names[0].startswith(_SYLK_SIGNATURE):
            names[0] = f'"{names[0]}"'
        if layout.dialect.separator == NO_SEPARATOR:
            return layout.join_rows([*map(layout.split_record, layout.preamble), names])
        return layout.join_rows([*([record] for record in layout.preamble), names])

    def _format_columns(self, columns: _Columns) -> Iterator[str]:
        """Yield the lines of `columns` in batches.

        Arrow is several times faster, but serves only for a batch that needs no quotation marks.
        """
        layout, table = self._layout, pa.table(columns, names=[""] * len(columns))
        separator, terminator = layout.separator, layout.line_terminator
        options = arrow_csv.WriteOptions(
            include_header=False, quoting_style="none", delimiter=separator, eol=terminator
        )
        for batch in table.to_batches(_BATCH_ROW_COUNT):
            with suppress(pa.ArrowInvalid):
                arrow_csv.write_csv(batch, buffer := io.BytesIO(), options)
                yield buffer.getvalue().decode()
                continue
            yield layout.join_rows(zip(*map(layout.format_cells, batch.columns), strict=True))

    def _patch_records(
        self, records: Iterable[str], columns: _Columns, updated: dict[int, pa.Array]
    ) -> Iterator[str]:
        """Yield batches of `records`, with the cells of `updated` that are new or have changed."""
        layout, width = self._layout, len(columns)
        is_regular = not layout.has_ragged_rows and layout.dialect.separator != NO_SEPARATOR
        for batch_index, batch in enumerate(batched(records, _BATCH_ROW_COUNT, strict=False)):
            window = slice(batch_index * _BATCH_ROW_COUNT, (batch_index + 1) * _BATCH_ROW_COUNT)
            appended = []
            changes: defaultdict[int, dict[int, str]] = defaultdict(dict)  # By row, then column.
            for column_index, column in updated.items():
                texts = layout.format_cells(column[window])
                if column_index >= width:
                    appended.append(texts)
                    continue
                same_mask = match_value(column[window].fill_null(""), columns[column_index][window])
                for row_index in (~same_mask).nonzero()[0].tolist():
                    changes[row_index][column_index] = texts[row_index]
            patched = (
                record
                if is_regular and record and row_index not in changes
                else layout.patch_record(record, width, changes.get(row_index, {}))
                for row_index, record in enumerate(batch)
            )
            yield layout.join_rows(zip(patched, *appended, strict=True))

    def _convert_to_text(self, values: pa.Array, decimal: str | None) -> pa.Array:
        """Return `values` as text that a spreadsheet does not run as a formula.

        Where quoting is impossible, separators and line breaks become spaces.
        """
        layout, text = self._layout, values.cast(pa.string())
        if pa.types.is_floating(values.type):
            default_decimal = "," if layout.separator == ";" else "."
            return pc.replace_substring(text, ".", decimal or default_decimal)
        replacements = [(f"(?s){FORMULA_PATTERN}", r"'\0")]
        if not layout.can_quote:
            replacements.append((f"[{layout.separator}\r\n]", " "))
        encoded = text.dictionary_encode()
        return replace_patterns(encoded.dictionary, replacements).take(encoded.indices)


def _is_ascii(update: SheetUpdate) -> bool:
    """Return whether all names, classes and cells of `update` are ASCII."""
    columns = update.columns.values()
    texts = (c.cast(pa.string()) for c in columns if not pa.types.is_floating(c.type))
    are_ascii = (pc.all(pc.string_is_ascii(text), min_count=0).as_py() for text in texts)
    return "".join([*update.columns, *update.classes]).isascii() and all(are_ascii)
