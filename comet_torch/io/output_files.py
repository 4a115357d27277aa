"""Validate and lock the path of an output file, and detect concurrent changes to it."""

import errno
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from comet_torch.io.formats import compress_by_suffix, split_suffix
from comet_torch.utils.atomic_files import FileWrite, remove_temporary_files, translate_write_errors

_UNSUPPORTED_LOCK_ERRNOS = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.ENOSYS)

#: A file's size and modification time, or None if it does not exist.
type FileSignature = tuple[int, int] | None


def get_file_signature(path: Path) -> FileSignature:
    """Return a value that changes whenever the file at `path` is saved."""
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None


@dataclass
class OutputFile:
    """A path that only this run may write.

    Attributes
    ----------
    source : the input file, whose permissions limit those of the output
    initial_signature : of the file that was at `path` when it was locked
    backup_path, note : where that file is moved, if it is not to be replaced, and a note saying so
    """

    path: Path
    source: Path
    initial_signature: FileSignature
    backup_path: Path | None = None
    note: str | None = None

    def schedule_backup(self) -> None:
        """Have the old file renamed to NAME.kept-N.EXT when the new one is written."""
        name, suffix = split_suffix(self.path)
        name, suffix = (name, suffix) if suffix else (self.path.stem, self.path.suffix)
        paths = (self.path.resolve().with_name(f"{name}.kept-{i}{suffix}") for i in count(1))
        self.backup_path = next(path for path in paths if not path.exists())
        self.note = (
            f"The old {self.path.name} holds something that the new one lacks, so it is kept as "
            f"{self.backup_path.name}."
        )

    def prepare_write(self, write_content: Callable[[BinaryIO], object]) -> FileWrite:
        """Return the argument of `write_files` that fills this file through `write_content`."""

        def write_compressed(stream: BinaryIO) -> None:
            with compress_by_suffix(stream, self.path) as compressed_stream:
                write_content(compressed_stream)

        return FileWrite(
            self.path, write_compressed, source=self.source, before_commit=self._get_backup_path
        )

    def _get_backup_path(self) -> Path | None:
        """Return `backup_path`, or raise ValueError if the file has changed since it was locked."""
        if get_file_signature(self.path) not in (self.initial_signature, None):
            raise ValueError(
                f"{self.path} was saved by another program during this run, and is kept; "
                "run on that file, or name another output"
            )
        return self.backup_path


@contextmanager
def lock_output_path(
    path: Path, inputs: Sequence[Path], role: str, suffixes: list[str], force: bool
) -> Iterator[OutputFile]:
    """Validate `path` before any work is done, and lock it against other runs.

    Parameters
    ----------
    inputs : the files that must not be overwritten; the first is the file to label
    role : what error messages call the file, such as "report"
    suffixes : one of which the name must end in
    force : allow an existing file to be replaced
    """
    advice = f"name another {role}"
    if path.exists() and any(path.samefile(other) for other in inputs if other.exists()):
        raise ValueError(f"{path} is an input, which is never changed; {advice}")
    if path.is_dir():
        raise ValueError(f"{path} is a directory; name a file for the {role}")
    if not path.name.lower().endswith(tuple(map(str.lower, suffixes))):
        raise ValueError(f"the name of the {role}, {path}, must end in {suffixes[0]}")
    if path.is_symlink() and not path.exists():
        raise ValueError(f"{path} is a broken symbolic link; delete it, or {advice}")
    if not path.parent.is_dir():
        raise ValueError(f"the directory {path.parent} does not exist; create it, or {advice}")
    with lock_file(path.resolve(), f"another run is writing {path}; wait, or {advice}"):
        remove_temporary_files(path.resolve())
        if path.exists() and not force:
            raise ValueError(f"{path} exists; pass --force to replace it, or {advice}")
        yield OutputFile(path, inputs[0], get_file_signature(path))


class FileLockedError(ValueError):
    """Another process holds the lock on a file."""


@contextmanager
def lock_file(path: Path, error_message: str) -> Iterator[None]:
    """Hold an exclusive lock on `path`, or raise FileLockedError with `error_message`.

    On a file system without locks, the block runs unlocked. Writes are still atomic.
    """
    lock = FileLock(path.with_name(f".{path.name}.lock"), timeout=0, fallback_to_soft=False)
    is_held_elsewhere = False
    try:  # Ctrl-C may arrive as soon as the lock file exists.
        with translate_write_errors(path):
            try:
                lock.acquire()
            except Timeout as error:
                is_held_elsewhere = True
                raise FileLockedError(error_message) from error
            except OSError as error:
                if error.errno not in _UNSUPPORTED_LOCK_ERRNOS:
                    raise
        yield
    finally:
        if not is_held_elsewhere:
            # Windows cannot delete an open file; its lock cleans up itself.
            with suppress(OSError):
                Path(lock.lock_file).unlink()
            lock.release()
