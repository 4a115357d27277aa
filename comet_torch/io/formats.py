"""Choosing a file's reader by its suffix, and gzip compression."""

import gzip
import io
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from comet_torch.io import sheet
from comet_torch.io.arff import read_arff
from comet_torch.io.csv_reader import read_csv, read_csv_chunks
from comet_torch.io.jsonl import read_jsonl, read_jsonl_chunks
from comet_torch.io.options import ReadOptions
from comet_torch.io.parquet import read_parquet, read_parquet_chunks
from comet_torch.io.sheet import Sheet
lazy from comet_torch.io.excel.reader import read_workbook

_CSV, _JSONL, _ARFF = (".csv", ".tsv", ".tab", ".txt"), (".jsonl", ".ndjson"), (".arff",)
_WORKBOOK, _PARQUET, _GZIP = (".xlsx", ".xlsm"), (".parquet", ".pq"), ".gz"
_TEXT_SUFFIXES = _CSV + _JSONL + _ARFF
_SUFFIXES = (*_TEXT_SUFFIXES, *(text + _GZIP for text in _TEXT_SUFFIXES), *_WORKBOOK, *_PARQUET)
_GZIP_LEVEL = 6  # The gzip command's default. Python's default, 9, takes several times as long.


def split_suffix(path: Path) -> tuple[str, str]:
    """Return the stem of `path` and its format's suffix, such as ".csv.gz", or "" if unknown."""
    for suffix in _SUFFIXES:
        if path.name.lower().endswith(suffix):
            return path.name[: -len(suffix)], path.name[-len(suffix) :]
    return path.name, ""


def get_output_suffixes(path: Path) -> list[str]:
    """Return the suffixes that a labeled copy of `path` may have, the default one first."""
    suffix = split_suffix(path)[1]
    if suffix.lower().startswith(".arff"):
        suffix = suffix.lower().replace(".arff", ".csv")
    base = suffix.lower().removesuffix(_GZIP)
    return [suffix, *(variant for variant in (base, base + _GZIP) if variant in _SUFFIXES)]


def read_sheet(path: Path, target: str, options: ReadOptions) -> Sheet:
    """Read a whole file whose header may contain `target`.

    The sheet keeps the file's bytes, so later changes to the file do not affect what it writes.
    """
    suffix, is_compressed = _require_format(path)
    if suffix in _TEXT_SUFFIXES and not is_compressed:
        sheet.check_size(text_byte_count=path.stat().st_size)
    if not (content := _decompress(path.read_bytes()) if is_compressed else path.read_bytes()):
        raise ValueError("it is empty")
    if suffix in _CSV:
        return read_csv(content, target, options, suffix)
    if suffix in _JSONL:
        return read_jsonl(content, target, options.encoding)
    if suffix in _ARFF:
        return read_arff(content, options.encoding)
    if suffix in _PARQUET:
        return read_parquet(content, target)
    return read_workbook(content, target, options.sheet)


def read_chunks(
    path: Path, name_hint: str, options: ReadOptions, chunk_row_count: int
) -> Generator[Sheet]:
    """Yield a file of any length in chunks. Its header may contain `name_hint`.

    Write each chunk before taking the next. A workbook or an ARFF file is one chunk.
    """
    suffix, is_compressed = _require_format(path)
    if suffix in _WORKBOOK + _ARFF or not path.stat().st_size:
        yield read_sheet(path, name_hint, options)
        return
    open_file = gzip.open if is_compressed else open
    with _translate_gzip_errors(), cast(BinaryIO, open_file(path, "rb")) as source:
        if suffix in _PARQUET:
            yield from read_parquet_chunks(source, chunk_row_count)
        elif suffix in _JSONL:
            yield from read_jsonl_chunks(source, options.encoding, chunk_row_count)
        else:
            yield from read_csv_chunks(source, name_hint, options, suffix, chunk_row_count)


@contextmanager
def compress_by_suffix(stream: BinaryIO, path: Path) -> Iterator[BinaryIO]:
    """Yield `stream`, wrapped in a gzip compressor if `path` ends in ".gz"."""
    if path.suffix.lower() != _GZIP:
        yield stream
        return
    with gzip.GzipFile("", "wb", _GZIP_LEVEL, stream, mtime=0) as compressor:
        yield cast(BinaryIO, compressor)


def _require_format(path: Path) -> tuple[str, bool]:
    """Return the lower-case suffix of `path` without ".gz", and whether the file is compressed."""
    if not path.is_file():
        raise ValueError("it is a directory" if path.is_dir() else "it does not exist")
    if not (suffix := split_suffix(path)[1].lower()):
        raise ValueError("its format is not read; save it as .csv, .xlsx, .parquet or .jsonl")
    return suffix.removesuffix(_GZIP), suffix.endswith(_GZIP)


def _decompress(compressed: bytes) -> bytes:
    """Return the content of a gzip file, or raise ValueError if it is too large."""
    with _translate_gzip_errors(), gzip.open(io.BytesIO(compressed)) as stream:
        content = stream.read(sheet.get_max_decompressed_size(len(compressed)) + 1)
    sheet.check_decompressed_size(len(compressed), len(content))
    return content


@contextmanager
def _translate_gzip_errors() -> Iterator[None]:
    """Raise ValueError in place of the errors that a damaged gzip file causes."""
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"it is not a gzip file, or is damaged ({error})") from error
