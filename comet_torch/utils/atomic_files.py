"""Atomic file writes. A group of files is written either completely or not at all.

Every file that the package writes goes through `write_files`, except for append-only logs.
"""

import glob
import os
import shutil
import stat
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import BinaryIO

_DEFAULT_MODE = 0o666  # That of `open`, before the umask.
_OWNER_READ_WRITE = stat.S_IRUSR | stat.S_IWUSR
_SUFFIX_LENGTH = 8  # Hexadecimal digits in the name of a temporary file.


@dataclass(frozen=True)
class FileWrite:
    """The new content of one file.

    Attributes
    ----------
    content : the bytes, or a function that writes them to a stream
    source : the file that `content` derives from. Nobody who cannot read it can read `path`
    before_commit : called when every file is complete and none is in place. It may raise to abort
        the run, or return a path to which the existing file is moved
    """

    path: Path
    content: bytes | Callable[[BinaryIO], object]
    _: KW_ONLY
    source: Path | None = None
    before_commit: Callable[[], Path | None] = lambda: None


def write_file(path: Path, content: bytes, *, source: Path | None = None) -> None:
    """Write `content` to `path` atomically. `source` is as in `FileWrite`."""
    write_files([FileWrite(path, content, source=source)])


def write_files(writes: Sequence[FileWrite]) -> None:
    """Write all the files, or leave every path unchanged if any write fails.

    An existing file keeps its mode and group, and a symbolic link is followed. Put the
    largest file last: the existing files before it are copied, so that they can be restored.
    """
    with ExitStack() as cleanup:
        staged = [cleanup.enter_context(_stage_file(write)) for write in writes]
        backups = [write.before_commit() for write in writes]
        with ExitStack() as rollback:
            for write, staged_path, backup_path in zip(writes, staged, backups, strict=True):
                path = write.path.resolve()
                with translate_write_errors(write.path):
                    if not path.exists():
                        rollback.callback(path.unlink, missing_ok=True)
                    elif backup_path:
                        rollback.callback(path.rename(backup_path).replace, path)
                    elif write is not writes[-1]:
                        copy_path = cleanup.enter_context(_create_temporary_file(path))
                        rollback.callback(Path(shutil.copy2(path, copy_path)).replace, path)
                    staged_path.replace(path)
            rollback.pop_all()


@contextmanager
def _stage_file(write: FileWrite) -> Iterator[Path]:
    """Yield a temporary file beside `write.path`, with the new content flushed to disk."""
    path = write.path.resolve()
    if path.exists() and not path.is_file():
        raise ValueError(f"{write.path} is not a regular file; name another file")
    mode = _OWNER_READ_WRITE if path.exists() or write.source else _DEFAULT_MODE
    if write.source and not path.exists():
        mode |= write.source.stat().st_mode & _DEFAULT_MODE
    with ExitStack() as cleanup:
        with translate_write_errors(write.path):
            staged_path = cleanup.enter_context(_create_temporary_file(path, mode))
            with staged_path.open("wb") as stream:
                _set_permissions(staged_path, path, write.source)
                if callable(write.content):
                    write.content(stream)
                else:
                    stream.write(write.content)
                stream.flush()
                os.fsync(stream.fileno())
        yield staged_path


def _set_permissions(staged_path: Path, path: Path, source: Path | None) -> None:
    """Give `staged_path` the permissions of an existing `path`, less those that `source` denies."""
    initial = staged_path.stat()
    existing = path.stat() if path.exists() else initial
    if existing.st_gid != initial.st_gid:
        with suppress(PermissionError):  # Not a member of that group; handled below.
            os.chown(staged_path, -1, existing.st_gid)
    group_id, mode = staged_path.stat().st_gid, stat.S_IMODE(existing.st_mode)
    for limit in [existing, source.stat()] if source else [existing]:
        if not limit.st_mode & stat.S_IROTH:
            mode &= ~stat.S_IRWXO
            if limit.st_gid != group_id or not limit.st_mode & stat.S_IRGRP:
                mode &= ~stat.S_IRWXG
    if mode != stat.S_IMODE(initial.st_mode):  # FAT and some network drives reject any chmod.
        staged_path.chmod(mode)


@contextmanager
def _create_temporary_file(path: Path, mode: int = _OWNER_READ_WRITE) -> Iterator[Path]:
    """Yield a new hidden file beside `path`, and delete it afterward unless it was renamed."""
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex[:_SUFFIX_LENGTH]}.partial")
    try:
        temporary_path.touch(mode, exist_ok=False)
        yield temporary_path
    finally:
        temporary_path.unlink(missing_ok=True)


def remove_temporary_files(path: Path) -> None:
    """Delete the temporary files that killed writers of `path` left. No writer may be running."""
    pattern = f".{glob.escape(path.name)}.{'[0-9a-f]' * _SUFFIX_LENGTH}.partial"
    for temporary_path in path.parent.glob(pattern):
        temporary_path.unlink(missing_ok=True)


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Reraise an operating system error with a message that names `path`, not a temporary file."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(f"cannot write {path}: {error.strerror}") from error
