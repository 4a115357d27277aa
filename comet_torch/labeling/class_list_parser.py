"""Parse a list of classes that was typed, or pasted from a document or a spreadsheet."""

import csv
import io
import re
import string

from comet_torch.preprocessing.codebook import CodebookEntry, parse_codebook_entry

_NAME_HEADER = r"(class|label|category|topic|code|tag|intent|theme)([ _]?name)?|name"
_DESCRIPTION_HEADER = r"(description|definition|meaning|explanation|detail|note)s?|desc"
_KEYWORDS_HEADER = r"(keyword|example|synonym)s?"
_HEADING = r"(class(es)?|labels?|categor(y|ies)|topics?)\s*:\s*"
_NAME_DELIMITERS = "\t;|,\uff0c\u3001"  # By precedence. The last two are CJK commas.
_BULLET = r"\s*(?:[-*+\u2013\u2014]\s+|[\u2022\u25e6\u25aa\u2023\u00b7]\s*)(?:\[[ x]\]\s+)?(?=\S)"
_NUMBER_MARKER = r"\s*\(?\d{1,3}[.)](?:\s+(?=\S)|(?=[^\W\d]))"
_LETTER_MARKER = r"(?i)\s*\(?{letter}[.)]\s+(?=\S)"
# Not the colon of 16:9, http:// or a::b.
_COLON = r"\s*(?::\s+|:$|\uff1a|(?<![\d:]):(?![:/])|(?<=\d):(?![\d:/]))"
_DASH = r"\s+[-=\u2013\u2014]\s+"
# On a single row, a second cell with this many more words than the first is a description.
_MIN_EXTRA_DESCRIPTION_WORDS = 2
_BLANK_OR_RULE = r"\s*|[\s|:]*---[-\s|:]*"


def parse_class_list(text: str) -> list[CodebookEntry]:
    """Return the classes in `text`, which has one on each line, or all on one line.

    A description follows its name in a second column, or after a colon or a dash. List markers, a
    heading and a header row are not classes.
    """
    lines = [line for line in text.splitlines() if not re.fullmatch(_BLANK_OR_RULE, line)]
    if len(lines) > 1 and re.fullmatch(f"{_HEADING}|class(es)?", lines[0].strip(), re.IGNORECASE):
        lines = lines[1:]
    if len(lines) == 1:
        lines = _split_single_line(lines[0])
    if not (lines := _strip_list_markers(lines)):
        return []
    rows = _split_columns(lines)
    columns = _find_header_columns(rows[0]) if len(rows) > 1 else None
    cells = [[*map(_strip_quotes, row), *[""] * len(rows[0])] for row in rows]
    if columns:
        fields = [["" if index is None else row[index] for index in columns] for row in cells[1:]]
    else:
        fields = [[row[0], " ".join(row[1:]), ""] for row in cells]
    return [parse_codebook_entry(*row) for row in fields if any(map(str.strip, row))]


def _split_single_line(line: str) -> list[str]:
    """Return one line for each class that `line` names."""
    if (heading := re.match(_HEADING, line, re.IGNORECASE)) and "," in line:
        line = line[heading.end() :]
    if re.fullmatch(r"\s*\[.*,.*\]\s*", line):
        line = line.strip()[1:-1]
    line = _strip_list_markers([line])[0] if "\t" in line else line
    for delimiter in _NAME_DELIMITERS:
        parts = [part.strip() for part in _read_rows([line], delimiter)[0] if part.strip()]
        if len(parts) < 2:
            continue
        has_colons = [bool(re.search(_COLON, part)) for part in parts]
        extra_words = len(parts[1].split()) - len(parts[0].split())
        if delimiter == "\t" and len(parts) == 2 and extra_words >= _MIN_EXTRA_DESCRIPTION_WORDS:
            break
        if all(has_colons) or not has_colons[0]:  # Otherwise they are one class's description.
            return parts
    return [line]


def _strip_list_markers(lines: list[str]) -> list[str]:
    """Return `lines` without their bullets, numbers or letters.

    A name may itself begin with "1." or "E.", so numbers must be on most lines, and letters on
    all of them in alphabetical order.
    """
    lines = [re.sub(f"^{_BULLET}", "", line) for line in lines]
    markers = [re.match(_NUMBER_MARKER, line) for line in lines]
    if 2 * sum(map(bool, markers)) <= len(lines):
        patterns = (_LETTER_MARKER.format(letter=letter) for letter in string.ascii_lowercase)
        markers = [re.match(pattern, line) for pattern, line in zip(patterns, lines, strict=False)]
        if not 1 < len(lines) == sum(map(bool, markers)):
            return lines
    pairs = zip(lines, markers, strict=True)
    return [line[marker.end() :] if marker else line for line, marker in pairs]


def _split_columns(lines: list[str]) -> list[list[str]]:
    """Return each line's cells, split at the delimiter that the text as a whole uses."""
    if all(line.count("|") > 1 and line.strip().startswith("|") for line in lines):
        return [line.strip().strip("|").split("|") for line in lines]
    for delimiter in ",;|":  # Without a header row, these are part of a name.
        if len(lines) > 1 and _find_header_columns(lines[0].split(delimiter)):
            return _read_rows(lines, delimiter)
    if any("\t" in line.strip() for line in lines):
        tab_rows = filter(None, _read_rows(lines, "\t"))
        return [row if len(row) > 1 else re.split(_COLON, row[0], maxsplit=1) for row in tab_rows]
    lines = [line.strip().rstrip(",;") for line in lines]
    has_dashes = len(lines) > 1 and all(re.search(_DASH, line) for line in lines)
    pattern = f"{_COLON}|{_DASH}" if has_dashes else _COLON
    rows = [re.split(pattern, line, maxsplit=1) for line in lines]
    if len({row[0] for row in rows}) < len(set(lines)) or not all(row[0] for row in rows):
        return [[line] for line in lines]  # The separators are within the names.
    return rows


def _read_rows(lines: list[str], delimiter: str) -> list[list[str]]:
    """Parse `lines` as CSV with `delimiter`, or split them at it if their quoting is invalid.

    A spreadsheet quotes a cell that has a line break. Other quotation marks are text.
    """
    stream = io.StringIO("\n".join(lines))
    try:
        return list(csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return [line.split(delimiter) for line in lines]


def _find_header_columns(row: list[str]) -> list[int | None] | None:
    """Return the indices of the name, description and keywords, or None if `row` is no header."""
    cells = [_strip_quotes(cell).lower() for cell in row]

    def find_column(pattern: str) -> int | None:
        return next((i for i, cell in enumerate(cells) if re.fullmatch(pattern, cell)), None)

    patterns = _NAME_HEADER, _DESCRIPTION_HEADER, _KEYWORDS_HEADER
    name, description, keywords = map(find_column, patterns)
    if description or keywords or (description == 0 and name):
        return [name or 0, description, keywords]
    return [0, 1, None] if len(cells) > 1 and cells[0] == "class" else None


def _strip_quotes(cell: str) -> str:
    """Return `cell` without quotation marks or Markdown emphasis around the whole of it."""
    match = re.fullmatch(r"""(\*\*|["'`])((?:(?!\1).)+)\1""", cell.strip())
    return match[2] if match else cell.strip()
