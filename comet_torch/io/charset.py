"""Detecting the character encoding of a text file, and opening the file in that encoding."""

import io
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO, TextIO

import chardet

#: What Excel and LibreOffice save by default: Unicode, the Windows code page of each language, and
#: Mac Roman. chardet knows Windows' two Chinese code pages by their supersets.
_SPREADSHEET_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{page}" for page in (874, 932, 949, *range(1250, 1259))),
    *("gb18030", "big5hkscs", "mac-roman"),
)
LINE_BREAK = re.compile(r"\r\n?|\n")
# Of 1,356 small tables of translated messages in 23 languages, none that chardet misread had more
# than half of this confidence. A table with only a few accented words has under 0.1, right or not.
_MIN_CONFIDENCE = 0.3
_SAMPLE_BYTES = 500_000
_CONTEXT_LENGTH = 20  # Characters shown on either side of a character that an error is about.


@dataclass(frozen=True)
class DetectedCharset:
    """The encoding to read a file in, and the evidence for it.

    Attributes
    ----------
    is_unicode : the bytes prove a Unicode encoding
    is_ascii : the bytes are ASCII and --encoding is not set, so an output may have any encoding
    is_uncertain : --encoding is not set, and chardet's confidence is low
    """

    encoding: str = "utf-8"
    is_unicode: bool = False
    is_ascii: bool = False
    is_uncertain: bool = False

    def with_encoding(self, encoding: str | None) -> DetectedCharset:
        """Return the charset that applies if the user passes `encoding` as --encoding.

        Unicode is not overridden, since one --encoding serves all the files of a command.
        """
        return self if encoding is None or self.is_unicode else DetectedCharset(encoding)


def detect_charset(source: bytes | BinaryIO, requested_encoding: str | None) -> DetectedCharset:
    """Return the charset of `source`. `requested_encoding` is the user's --encoding."""
    content = _read_sample(source)
    max_bytes = len(content) + 1
    result = chardet.detect(
        content, max_bytes=max_bytes, include_encodings=_SPREADSHEET_ENCODINGS, compat_names=False
    )
    if (encoding := result["encoding"] or requested_encoding) is None:
        raise ValueError("it is not a text file; if it is a workbook, name it .xlsx")
    if content.isascii() and not encoding.startswith(("utf-16", "utf-32")):
        return DetectedCharset(is_ascii=True).with_encoding(requested_encoding)
    if encoding.startswith("utf"):
        return DetectedCharset(encoding, is_unicode=True)
    is_uncertain = result["confidence"] < _MIN_CONFIDENCE
    return DetectedCharset(encoding, is_uncertain=is_uncertain).with_encoding(requested_encoding)


def detect_certain_encoding(source: bytes | BinaryIO, requested_encoding: str | None) -> str:
    """Return the encoding of `source`, or raise ValueError if it is uncertain.

    This is for formats whose output is converted to UTF-8, where a wrong guess would change cells.
    """
    charset = detect_charset(content := _read_sample(source), requested_encoding)
    if charset.is_uncertain:
        text = content.decode(charset.encoding, "replace")
        location = _format_last_line(re.findall(r"^[\0-\x7f]*", text)[0])
        raise create_uncertain_encoding_error(charset.encoding, text, location)
    return charset.encoding


def select_encoding(
    texts: Collection[str], guessed_encoding: str, is_expected: Callable[[str], bool]
) -> str:
    """Return the encoding in which most `texts` satisfy `is_expected`.

    `texts` were decoded with `guessed_encoding`, which wins ties.
    """
    contents = [text.encode(guessed_encoding, "replace") for text in texts]
    return max(
        [guessed_encoding, *_SPREADSHEET_ENCODINGS],
        key=lambda name: sum(is_expected(content.decode(name, "replace")) for content in contents),
    )


def _read_sample(source: bytes | BinaryIO) -> bytes:
    """Return all of `source` if it is bytes, or else its start and its first non-ASCII lines."""
    if isinstance(source, bytes):
        return source
    sample = head = b"".join(source.readlines(_SAMPLE_BYTES))
    while b"\0" not in head and len(sample) < 2 * _SAMPLE_BYTES:
        if not (block := source.read(_SAMPLE_BYTES) + source.readline()):
            break
        if not block.isascii():
            sample += b"".join(line for line in block.splitlines(True) if not line.isascii())
    source.seek(0)
    return sample


@contextmanager
def open_text(source: bytes | BinaryIO, encoding: str) -> Iterator[TextIO]:
    """Yield `source` as a text stream with its line terminators unchanged.

    A decoding error becomes a ValueError that shows the word and, if `source` is bytes, its line.
    """
    try:
        stream = io.BytesIO(source) if isinstance(source, bytes) else source
        yield io.TextIOWrapper(stream, encoding, newline="")
    except UnicodeDecodeError as error:
        text = (source if isinstance(source, bytes) else error.object).decode(encoding, "replace")
        line = _format_last_line(text.partition("\ufffd")[0])
        raise ValueError(
            f"{line if isinstance(source, bytes) else 'it'} has a character that is not "
            f"{encoding}, in {_find_word('\ufffd', text)!r}. If it is damaged or cut short, "
            "correct it there; otherwise name the file's encoding with --encoding"
        ) from error


def create_uncertain_encoding_error(encoding: str, text: str, location: str) -> ValueError:
    """Return an error that asks for --encoding, and shows the first non-ASCII word of `text`."""
    word, example = _find_word(r"[^\x00-\x7f]", text), ", such as cp1252 for Western Europe"
    for alternative in ("cp1252", "utf-8"):
        with suppress(UnicodeError):
            if (alternative_word := word.encode(encoding).decode(alternative)) != word:
                example = f": with --encoding {alternative} it reads {alternative_word!r}"
    return ValueError(
        f"its encoding is uncertain. Read as {encoding}, {location} has {word!r}. If that is "
        f"right, pass --encoding {encoding}. If not, name the right one{example}"
    )


def _find_word(character_pattern: str, text: str) -> str:
    """Return the word of `text` around the first match of `character_pattern`."""
    match = re.search(character_pattern, text)
    index, letters = match.start() if match else 0, r'[^ \t\r\n,;|"]*'
    prefix = re.findall(f"{letters}$", text[max(index - _CONTEXT_LENGTH, 0) : index])[0]
    return prefix + re.findall(f"^{letters}", text[index : index + _CONTEXT_LENGTH])[0]


def _format_last_line(text: str) -> str:
    """Return the line on which `text` ends, such as "line 3"."""
    return f"line {1 + len(LINE_BREAK.findall(text))}"
