"""Reading CSV, TSV and files of one text per line, whole or in chunks."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise, tee
from typing import BinaryIO, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from comet_torch.io import sheet
from comet_torch.io.charset import LINE_BREAK, DetectedCharset, detect_charset, open_text
from comet_torch.io.column_names import get_row_width
from comet_torch.io.comet_columns import OPTIONS_COLUMN
from comet_torch.io.csv_dialect import NO_SEPARATOR, detect_dialect
from comet_torch.io.csv_writer import CsvLayout, CsvWriter
from comet_torch.io.options import OPTIONS_CELL_PATTERN, ReadOptions
from comet_torch.io.sheet import Grid, NumberedRow, Sheet, SheetUpdate, SheetWriter

_MIN_ARROW_LINES = 20_000


def read_csv(content: bytes, target: str, options: ReadOptions, suffix: str = ".csv") -> Sheet:
    """Read a delimited file whose header may contain `target`."""
    charset = detect_charset(content, options.encoding)
    if not options.forget_options:
        options = _add_stored_options(content, charset, options)
        charset = charset.with_encoding(options.encoding)
    with open_text(content, charset.encoding) as stream:
        reader = _CsvReader(stream, target, charset, options, suffix)
        rows = reader.iterate_rows(stream)
        grid = reader.read_with_arrow(content) or sheet.build_columns(rows, len(reader.header))

    def iterate_records() -> Iterator[str]:
        with open_text(content, charset.encoding) as stream:
            lines = islice(stream, reader.skipped_line_count, None)
            yield from _join_records(lines, _count_lines(grid))

    def write(stream: BinaryIO, update: SheetUpdate) -> None:
        records = iterate_records() if b'"' in content or reader.dialect.is_padded else None
        CsvWriter(reader.layout, reader.header).write(grid[0], records, stream, update)

    return reader.build_sheet(grid, write)


def read_csv_chunks(
    source: BinaryIO, name_hint: str, options: ReadOptions, suffix: str, row_count: int
) -> Iterator[Sheet]:
    """Yield chunks of `row_count` rows. Each one's `write` continues the previous one's output."""
    charset = detect_charset(source, options.encoding)
    with open_text(source, charset.encoding) as stream:
        reader = _CsvReader(stream, name_hint, charset, options, suffix)
        writer = CsvWriter(reader.layout, reader.header)
        parsed_lines, source_lines = tee(stream)
        for rows, is_last in sheet.iterate_chunks(reader.iterate_rows(parsed_lines), row_count):
            grid = sheet.build_columns(rows, len(reader.header))
            records = list(_join_records(source_lines, _count_lines(grid)))
            needs_records = reader.dialect.is_padded or '"' in "".join(records)
            write = partial(writer.write, grid[0], records if needs_records else None)
            yield replace(reader.build_sheet(grid, write), is_last=is_last)


class _CsvReader:
    """Reads the rows below a file's header, which may contain the column `name`.

    The constructor advances `stream` to the first data row.
    """

    def __init__(
        self, stream: TextIO, name: str, charset: DetectedCharset, options: ReadOptions, suffix: str
    ) -> None:
        self._stream, self._options = stream, options
        dialect, start = detect_dialect(stream, name, options.literal_quotes, suffix == ".txt")
        self.dialect, self._start = dialect, start
        stream.seek(0)
        numbered_rows = list(islice(dialect.parse_rows(stream), start.index + 1))
        *self._title_rows, first_row = (row for _, row in numbered_rows)
        line_counts = [after - before for (before, _), (after, _) in pairwise(numbered_rows)]
        if start.has_header:
            line_counts.append(1 + len(LINE_BREAK.findall(",".join(first_row))))
        stream.seek(0)
        records = list(_join_records(stream, line_counts))
        default_separator = "\t" if suffix in (".tsv", ".tab") else ","
        self.layout = CsvLayout(
            charset=charset,
            dialect=dialect,
            separator=default_separator if dialect.separator == NO_SEPARATOR else dialect.separator,
            preamble=records[: start.index],
            header_record=records[-1] if start.has_header else None,
        )
        self.header = first_row if start.has_header else _generate_names(len(first_row))
        #: The number of lines above the first data row.
        self.skipped_line_count = sum(line_counts)
        self._header_notes = start.describe(f"line {numbered_rows[-1][0]}", self.header)
        #: The line numbers of the rows with fewer cells than the header, since the last sheet.
        self._short_lines: list[int] = []

    def iterate_rows(self, lines: Iterator[str]) -> Iterator[NumberedRow]:
        """Yield the data rows in `lines`. Raise ValueError if one is wider than the header."""
        width, named_width = len(self.header), get_row_width(self.header)
        for line_number, row in self.dialect.parse_rows(lines, self.skipped_line_count):
            if len(row) != width:
                if get_row_width(row) > width:
                    raise self._create_overflow_error(line_number, len(row))
                if 1 < len(row) < named_width:
                    self._short_lines.append(line_number)
                self.layout.has_ragged_rows |= bool(row)
                row = row[:width]
            yield line_number, row

    def read_with_arrow(self, content: bytes) -> Grid | None:
        """Return the data rows of a long file with one row per line, five times as fast as Python.

        Return None if `content` has quotation marks, ragged rows or mixed line terminators.
        """
        line_count, return_count = content.count(b"\n"), content.count(b"\r")
        if line_count < _MIN_ARROW_LINES or self.dialect.is_padded or b'"' in content:
            return None
        if not codecs.lookup(self.layout.charset.encoding).name.startswith("utf-8"):
            return None
        if return_count and not return_count == line_count == content.count(b"\r\n"):
            return None
        skip_count, names = self.skipped_line_count, list(map(str, range(len(self.header))))
        sheet.check_size(line_count - skip_count, len(names))
        with suppress(pa.ArrowInvalid):
            table = arrow_csv.read_csv(
                pa.BufferReader(content),
                arrow_csv.ReadOptions(use_threads=False, skip_rows=skip_count, column_names=names),
                arrow_csv.ParseOptions(delimiter=self.dialect.separator, ignore_empty_lines=False),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
            return table.columns, skip_count + 1 + np.arange(len(table))
        return None

    def build_sheet(self, grid: Grid, write: SheetWriter) -> Sheet:
        """Return the sheet of `grid`, which holds the rows read since the previous call."""
        # The output has line feeds only if all lines so far have them.
        self.layout.line_terminator = "\n" if self._stream.newlines == "\n" else "\r\n"
        charset, notes = self.layout.charset, list(self._header_notes)
        if self._short_lines:
            notes.append(
                "Rows with fewer cells than the header were filled with blanks: "
                f"{len(self._short_lines):,}, the first on line {self._short_lines[0]}."
            )
            self._short_lines.clear()
        if charset.is_uncertain:
            notes.append(
                f"The file was read as {charset.encoding}, which is a guess. Its cells are written "
                "back unchanged; if letters look wrong here, pass --encoding."
            )
        return Sheet(
            self.header,
            *grid,
            write,
            row_unit="line",
            decimal="." if self.layout.separator == "," else None,
            non_table_content=self._title_rows or None,
            options=self._options,
            encoding=charset.encoding,
            is_encoding_uncertain=charset.is_uncertain,
            notes=notes,
            has_header=self._start.has_header,
        )

    def _create_overflow_error(self, line_number: int, cell_count: int) -> ValueError:
        """Return the error for a row with more cells than the header."""
        first_row = "the header" if self._start.has_header else "the first row"
        advice = "put quotation marks around any cell that contains the separator"
        if not self._start.matches_hint:
            advice += ", or, if the header is missing, insert a line of column names above the rows"
        counts = f"{cell_count} cells but {first_row} has {len(self.header)}"
        return ValueError(f"line {line_number} has {counts}; {advice}")


def _generate_names(column_count: int) -> list[str]:
    """Return the column names for a file without a header."""
    return ["text"] if column_count == 1 else [f"column_{i + 1}" for i in range(column_count)]


def _count_lines(grid: Grid) -> list[int]:
    """Return the number of lines that each row of `grid` spans."""
    columns, line_numbers = grid
    if not len(line_numbers):
        return []
    break_count = sum(len(LINE_BREAK.findall(column[-1].as_py())) for column in columns)
    return [*np.diff(line_numbers).tolist(), 1 + break_count]


def _join_records(lines: Iterator[str], line_counts: list[int]) -> Iterator[str]:
    """Yield the source text of each row, without its line terminator."""
    for count in line_counts:
        yield (next(lines) if count == 1 else "".join(islice(lines, count))).rstrip("\r\n")


def _add_stored_options(data: bytes, charset: DetectedCharset, options: ReadOptions) -> ReadOptions:
    """Add the previous run's encoding and quoting, unless the file was since saved differently."""
    text = data.decode(charset.encoding, "replace")
    if not (cell := re.search(OPTIONS_CELL_PATTERN, text[text.find(OPTIONS_COLUMN) :])):
        return options
    stored = ReadOptions.from_cell(cell[0], with_codebook=False)
    is_quoted = cell.string[cell.start() - 1] == '"'
    return replace(
        options,
        encoding=options.encoding or (None if charset.is_unicode else stored.encoding),
        literal_quotes=options.literal_quotes or (stored.literal_quotes and not is_quoted),
    )
