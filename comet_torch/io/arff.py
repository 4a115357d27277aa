"""Reading Weka's ARFF with liac-arff. A labeled copy is written as CSV."""

import re
from collections.abc import Iterable, Iterator

import arff
import pandas as pd
import pyarrow as pa

from comet_torch.io.charset import detect_certain_encoding, open_text
from comet_torch.io.csv_writer import CsvLayout, CsvWriter
from comet_torch.io.sheet import Sheet, build_columns

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"""\s*@attribute\s+({_QUOTED}|[^\s'"{{]+)\s*(.*?)\s*""", re.I)
_NUMBER_OR_DATE_TYPE = re.compile(r"(?:numeric|real|integer)\b.*|date\b\s*(.*)", re.I)
_VALUE = re.compile(rf"{_QUOTED}|%.*|[^\s,]+")
_WEIGHT = re.compile(r"(?<=[^\s,])[\s,]+\{\s*[\d.eE+-]+\s*\}$")
_JAVA_DATE_TOKEN = re.compile(r"'([^']*)'|([A-Za-z])\2*")
#: The strptime directive for each field of Java's SimpleDateFormat.
_DATE_DIRECTIVES = frozendict(
    {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d"}
    | {"d": "%d", "EEEE": "%A", "EEE": "%a", "HH": "%H", "H": "%H", "hh": "%I", "h": "%I"}
    | {"mm": "%M", "ss": "%S", "SSS": "%f", "a": "%p", "XXX": "%z", "Z": "%z", "z": "%Z"}
)


class _ArffNormalizer:
    """Rewrites the lines that liac-arff would reject, and records the information it would lose."""

    def __init__(self) -> None:
        self.line_number, self.has_weights = 0, False
        #: For each attribute, its declared date format if it has one.
        self.date_formats: list[str | None] = []

    def normalize_lines(self, lines: Iterable[str]) -> Iterator[str]:
        """Yield `lines` in the syntax that liac-arff accepts."""
        is_data = False
        for line in map(str.strip, lines):
            self.line_number += 1
            yield self._normalize_row(line) if is_data else self._normalize_declaration(line)
            is_data |= line.lower().startswith("@data")

    def _normalize_declaration(self, line: str) -> str:
        """Declare numbers and dates as strings: numbers keep their text, and dates can be read."""
        if not (attribute := _ATTRIBUTE.fullmatch(line)):
            return line.replace("\t", " ")
        name, declared_type = attribute.groups()
        match = _NUMBER_OR_DATE_TYPE.fullmatch(declared_type)
        self.date_formats.append(match[1] if match else None)
        return f"@attribute {name} {'string' if match else declared_type}"

    def _normalize_row(self, line: str) -> str:
        """Replace tabs and spaces by commas, and remove a weight in braces after the last value."""
        line, weight_count = _WEIGHT.subn("", line)
        self.has_weights |= bool(weight_count)
        if line.startswith("{"):  # A sparse row.
            return line
        return ",".join(value for value in _VALUE.findall(line) if not value.startswith("%"))


def read_arff(content: bytes, requested_encoding: str | None) -> Sheet:
    """Read a dense or sparse ARFF file."""
    normalizer = _ArffNormalizer()
    with open_text(content, detect_certain_encoding(content, requested_encoding)) as stream:
        try:
            dataset = arff.load(normalizer.normalize_lines(stream), return_type=arff.DENSE_GEN)
            header = [name for name, _ in dataset["attributes"]]
            rows = (["?" if cell is None else cell for cell in row] for row in dataset["data"])
            columns, row_numbers = build_columns(enumerate(rows, 1), len(header))
        except arff.ArffException as error:
            cause = error.message.replace("%d", str(normalizer.line_number))
            raise ValueError(f"it is not valid ARFF: {cause}") from error
    parsed_columns = [
        column.dictionary_encode() if isinstance(declared_type, list) else column
        for column, (_, declared_type) in zip(columns, dataset["attributes"], strict=True)
    ]
    for index, date_format in enumerate(normalizer.date_formats):
        if date_format:
            parsed_columns[index] = _parse_dates(header[index], columns[index], date_format)
    weights_note = "The rows' weights are not used, nor written to the output."
    return Sheet(
        header,
        parsed_columns,
        row_numbers,
        lambda stream, update: CsvWriter(CsvLayout(), header).write(columns, None, stream, update),
        row_unit="data row",
        is_free_form=False,
        notes=[weights_note] if normalizer.has_weights else [],
    )


def _parse_dates(name: str, column: pa.ChunkedArray, declared_format: str) -> pa.ChunkedArray:
    """Parse the column called `name` with `declared_format`, a Java SimpleDateFormat."""
    is_quoted = declared_format[0] in "'\""
    java_format = declared_format[1:-1].replace("\\", "") if is_quoted else declared_format
    pattern = _JAVA_DATE_TOKEN.sub(lambda m: m[1] or _DATE_DIRECTIVES.get(m[0], m[0]), java_format)
    cells = column.to_pandas()
    dates = pd.to_datetime(cells, format=pattern, errors="coerce", utc=True)
    if (unparsed_mask := dates.isna() & (cells != "?")).any():
        index = int(unparsed_mask.argmax())
        raise ValueError(
            f"in column {name!r}, {cells[index]!r} on data row {index + 1} does not have the "
            f"declared date format {declared_format}; correct it, or declare the column as a string"
        )
    return pa.chunked_array([pa.array(dates)])
