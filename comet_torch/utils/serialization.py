"""The file format of checkpoints, shards and saved models: safetensors with JSON metadata.

The metadata names the file's `kind` and `format_version`, and holds a checksum of all the content.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from comet_torch.utils.atomic_files import write_file

FORMAT_VERSION = 2
SAVED_MODEL_KIND = "saved model"
#: The format version of each kind of file whose format has changed since `FORMAT_VERSION`.
_KIND_VERSIONS = frozendict({SAVED_MODEL_KIND: 3})
_METADATA_KEY = "comet_torch"
PACKAGE_DIRECTORY = Path(__file__).parents[1]
#: A wheel has the shipped checkpoints inside the package, and a checkout has them beside it.
CHECKPOINT_DIRECTORY = PACKAGE_DIRECTORY / "checkpoints"
if not CHECKPOINT_DIRECTORY.is_dir():
    CHECKPOINT_DIRECTORY = PACKAGE_DIRECTORY.parent / "checkpoints"

type Arrays = dict[str, np.ndarray]


class FormatError(ValueError):
    """A stored file is damaged or has an unexpected kind or format."""


class NewerFormatError(FormatError):
    """A stored file has a format version from a later release."""


def compute_checksum(metadata: dict[str, Any], arrays: Arrays) -> str:
    """Return the SHA-256 hash of `arrays` and of `metadata` without its "checksum" key."""
    metadata = {key: value for key, value in metadata.items() if key != "checksum"}
    digest = hashlib.sha256(json.dumps(metadata, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.data)
    return digest.hexdigest()


def serialize_arrays(metadata: dict[str, Any], arrays: Arrays) -> bytes:
    """Return the content of a file with `arrays` and `metadata`, which must have the key "kind"."""
    arrays = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    version = _KIND_VERSIONS.get(metadata["kind"], FORMAT_VERSION)
    metadata = json.loads(json.dumps({**metadata, "format_version": version}))
    metadata["checksum"] = compute_checksum(metadata, arrays)
    return save(arrays, {_METADATA_KEY: json.dumps(metadata, sort_keys=True)})


def save_arrays(path: Path, metadata: dict[str, Any], arrays: Arrays) -> None:
    """Write `arrays` and `metadata` to `path` atomically, and create its directory if necessary."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_file(path, serialize_arrays(metadata, arrays))


def load_arrays(
    path: Path, kinds: tuple[str, ...], with_arrays: bool = True
) -> tuple[dict[str, Any], Arrays]:
    """Return the metadata and the arrays of a file, or raise FormatError if it is not of `kinds`.

    Without `with_arrays`, no array is read and the checksum is not verified.
    """
    try:
        with _open_file(path) as stream:
            metadata = _parse_metadata(path, stream.metadata() or {}, kinds)
            if not with_arrays:
                return metadata, {}
            arrays = {name: stream.get_tensor(name) for name in stream.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise FormatError(
            f"{path} is truncated, altered, or foreign and no comet_torch file ({error}). Copy or "
            "write it again."
        ) from error
    if metadata.get("checksum") != compute_checksum(metadata, arrays):
        raise FormatError(f"{path} was altered after it was written: its checksum does not match.")
    return metadata, arrays


def read_file_kind(path: Path) -> str | None:
    """Return the "kind" in the metadata of `path`, or None if it has no valid metadata."""
    try:
        with _open_file(path) as stream:
            return json.loads(stream.metadata()[_METADATA_KEY])["kind"]
    except SafetensorError, ValueError, KeyError, TypeError:
        return None


def _open_file(path: Path) -> safe_open:
    path.open("rb").close()  # safetensors reports any failure to open as a missing file.
    return safe_open(path, framework="numpy")


def _parse_metadata(path: Path, header: dict[str, str], kinds: tuple[str, ...]) -> dict[str, Any]:
    """Return the metadata in the safetensors `header`, after checking its version and kind."""
    if _METADATA_KEY not in header:
        raise FormatError(f"{path} is a foreign safetensors file, not a comet_torch one.")
    try:
        metadata = json.loads(header[_METADATA_KEY])
        version, kind = int(metadata["format_version"]), str(metadata["kind"])
    except (ValueError, KeyError, TypeError) as error:
        raise FormatError(f"{path} was altered: its metadata is unreadable.") from error
    if version > (latest_version := _KIND_VERSIONS.get(kind, FORMAT_VERSION)):
        raise NewerFormatError(
            f"{path} has the newer format version {version}, and this release reads up to "
            f"{latest_version}. Upgrade comet-torch."
        )
    if kind not in kinds:
        raise FormatError(f"{path} holds a {kind}, not a {' or '.join(kinds)}.")
    return metadata
