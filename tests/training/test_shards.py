"""Tests of finding and splitting shards."""

import numpy as np
import pytest

from comet_torch.training.shards import find_shards, hold_out_families


def test_hold_out_families_splits_without_overlap(shards):
    parts = hold_out_families(shards, 0.25, np.random.default_rng(0))
    training, validation = ({shard.family for shard in part} for part in parts)
    assert (len(training), len(validation), training & validation) == (3, 1, set())


def test_find_shards_unknown_family_or_missing_directory_raises(shards, tmp_path):
    directory = shards[0].path.parent
    with pytest.raises(ValueError, match="'adlut'; did you mean 'adult'"):
        find_shards([directory], ["adlut"])
    with pytest.raises(ValueError, match="missing"):
        find_shards([directory, tmp_path / "missing"])
