"""Tests of saving and loading ranker checkpoints."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

from comet_torch import load_ranker
from comet_torch.cotraining.rankers.loading import (
    find_text_ranker,
    get_shipped_ranker_path,
    get_trained_preset,
)
from comet_torch.utils import serialization as storage
from tests.samples import make_proposal

VALID_BYTES = get_shipped_ranker_path("neural", "paper").read_bytes()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("checkpoints") / "ranker.safetensors"


@pytest.mark.parametrize("name", ["neural", "forest"])
def test_save_shipped_ranker_writes_identical_bytes(name, preset, path):
    load_ranker(name, preset).save(path)
    assert path.read_bytes() == get_shipped_ranker_path(name, preset).read_bytes()


@given(st.integers(0, len(VALID_BYTES) - 1))
def test_load_ranker_truncated_file_raises(path, length):
    path.write_bytes(VALID_BYTES[:length])
    with pytest.raises(ValueError, match="truncated"):
        load_ranker(path)


@pytest.mark.parametrize(
    "altered",
    [
        VALID_BYTES[:-1] + bytes([VALID_BYTES[-1] ^ 1]),
        VALID_BYTES.replace(b"synthetic", b"Synthetic"),
        VALID_BYTES + b"x",
    ],
    ids=range(3),
)
def test_load_ranker_altered_file_raises(path, altered):
    path.write_bytes(altered)
    with pytest.raises(ValueError, match="altered"):
        load_ranker(path)


@given(st.integers(0, len(VALID_BYTES) - 1), st.integers(1, 255))
def test_load_ranker_any_changed_byte_raises_format_error(path, byte_index, xor_mask):
    path.write_bytes(
        VALID_BYTES[:byte_index]
        + bytes([VALID_BYTES[byte_index] ^ xor_mask])
        + VALID_BYTES[byte_index + 1 :]
    )
    with pytest.raises(storage.FormatError):
        load_ranker(path)


class FileCreatingPickle:
    """Creates the file `path` if it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_load_ranker_foreign_file_raises_without_running_code(path, tmp_path):
    payload = FileCreatingPickle(tmp_path / "ran")
    for write in (
        lambda: path.write_bytes(pickle.dumps(payload)),
        lambda: torch.save(payload, path),
        lambda: path.write_text("a,b\n1,2"),
        lambda: save_file({"w": np.zeros(3)}, path),
    ):
        write()
        with pytest.raises(ValueError, match="foreign"):
            load_ranker(path)
    assert not payload.path.exists()


def test_load_ranker_shard_file_raises(shards):
    with pytest.raises(ValueError, match="holds a shard"):
        load_ranker(shards[0].path)


def test_load_ranker_newer_format_asks_for_upgrade(path, monkeypatch):
    ranker = load_ranker("neural", "paper")
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", storage.FORMAT_VERSION + 1)
        ranker.save(path)
    with pytest.raises(ValueError, match=r"newer format.*Upgrade"):
        load_ranker(path)


def test_ranker_other_meta_features_raises_with_their_name():
    with pytest.raises(ValueError, match=r"other meta-features.*'paper'"):
        load_ranker(get_shipped_ranker_path("neural", "paper"), preset="default")
    features = make_proposal("paper").features
    renamed = features.names._replace(row=("instance.new", *features.names.row[1:]))
    with pytest.raises(ValueError, match=r"other meta-features.*instance\.label_is_rare"):
        load_ranker("forest", "paper").score(replace(features, names=renamed))


def test_save_failed_write_keeps_existing_file(tmp_path, monkeypatch):
    def raise_disk_full(file_descriptor):
        raise OSError("No space left on device")

    (path := tmp_path / "ranker").write_bytes(VALID_BYTES)
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match="space"):
        load_ranker("forest", "paper").save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == VALID_BYTES


def test_save_arrays_transposed_array_round_trips(path):
    array = np.arange(6.0).reshape(2, 3).T
    storage.save_arrays(path, {"kind": "shard"}, {"a": array})
    assert_array_equal(storage.load_arrays(path, ("shard",))[1]["a"], array)


@pytest.mark.parametrize("name", ["neural", "forest"])
def test_load_ranker_text_checkpoint_round_trips(name, path):
    load_ranker(name, "text").save(path)
    assert path.read_bytes() == get_shipped_ranker_path(name, "text").read_bytes()
    assert load_ranker(path).provenance.preset == "text"
    with pytest.raises(ValueError, match=r"preset='text'.*preset='default'"):
        load_ranker(path, "default")


@pytest.mark.parametrize(
    ("ranker", "trained_preset", "supports_text"),
    [
        ("neural", None, True),
        ("rule", None, True),
        ("confidence", None, False),
        ("rule:batch.score_mean", None, False),
        (get_shipped_ranker_path("forest", "paper"), "paper", False),
        (get_shipped_ranker_path("forest", "text"), "text", True),
    ],
)
def test_ranker_name_or_path_gives_preset_and_text_ranker(ranker, trained_preset, supports_text):
    assert get_trained_preset(ranker) == trained_preset
    assert (find_text_ranker(ranker) is not None) == supports_text
