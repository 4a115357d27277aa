"""Tests that files are written atomically and all or none, and keep their modes and links."""

import errno
import os
import stat
from pathlib import Path

import pytest

from comet_torch.utils.atomic_files import FileWrite, write_file, write_files

requires_posix = pytest.mark.skipif(os.name != "posix", reason="permission bits")


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def raise_disk_full(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.fixture
def writes(tmp_path):
    """Four writes: a new file, a replacement, one with a backup, and another replacement."""
    for name in "bcd":
        (tmp_path / name).write_bytes(b"old")
    return [
        FileWrite(tmp_path / "a", b"new"),
        FileWrite(tmp_path / "b", b"new"),
        FileWrite(tmp_path / "c", b"new", before_commit=lambda: tmp_path / "backup"),
        FileWrite(tmp_path / "d", lambda stream: stream.write(b"new")),
    ]


def test_write_files_success_leaves_only_the_files_and_the_backup(tmp_path, writes):
    write_files(writes)
    assert read_directory(tmp_path) == dict.fromkeys("abcd", b"new") | {"backup": b"old"}


@pytest.mark.parametrize("index", range(4))
def test_write_files_full_disk_changes_no_file(tmp_path, writes, index):
    expected = read_directory(tmp_path)
    writes[index] = FileWrite(writes[index].path, raise_disk_full)
    with pytest.raises(OSError, match=f"cannot write .*{'abcd'[index]}: No space"):
        write_files(writes)
    assert read_directory(tmp_path) == expected


@pytest.mark.parametrize("error", [PermissionError(errno.EACCES, "in use"), KeyboardInterrupt()])
@pytest.mark.parametrize("name", "abcd")
def test_write_files_failed_rename_restores_every_file(tmp_path, writes, monkeypatch, name, error):
    expected, replace = read_directory(tmp_path), Path.replace

    def replace_unless_locked(path, target):
        if target.name == name and path.read_bytes() == b"new":
            raise error
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    with pytest.raises((OSError, KeyboardInterrupt)):
        write_files(writes)
    assert read_directory(tmp_path) == expected


@requires_posix
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664, 0o666, 0o444])
def test_write_file_through_a_link_keeps_the_link_and_the_mode(tmp_path, mode):
    (path := tmp_path / "real").touch()
    path.chmod(mode)
    (link := tmp_path / "link").symlink_to("real")
    write_file(link, b"new")
    assert (link.is_symlink(), path.read_bytes(), get_mode(path)) == (True, b"new", mode)


@requires_posix
@pytest.mark.parametrize("exists", [False, True])
def test_write_file_private_source_gives_a_private_file(tmp_path, exists):
    (source := tmp_path / "source").touch(0o600)
    if exists:
        (tmp_path / "output").touch(0o644)
    write_file(tmp_path / "output", b"new", source=source)
    assert get_mode(tmp_path / "output") == 0o600


@requires_posix
def test_write_file_named_pipe_is_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with pytest.raises(ValueError, match="not a regular file"):
        write_file(path, b"new")
    assert path.is_fifo()
