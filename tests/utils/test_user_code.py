"""Tests that the hash of the user's code changes exactly when that code does."""

import importlib
import os
import subprocess
import sys

import pytest

from comet_torch.utils.user_code import hash_user_code

HELPER_SOURCE = """
import functools, threading
import numpy as np

LOCK, WEIGHTS = threading.Lock(), np.array([{value}])

@functools.cache
def get_weight():
    return {value}

class Base:
    @property
    def weight(self):
        return {value}
"""
RANKER_SOURCES = [
    "import hashed_helper\ndef root(): return hashed_helper.get_weight()",
    "from hashed_helper import get_weight\ndef root(): return [get_weight() for _ in 'a']",
    "from hashed_helper import LOCK, WEIGHTS\ndef root(): return LOCK, WEIGHTS, root",
    "from hashed_helper import WEIGHTS\ndef root(*, weights=WEIGHTS): return weights",
    "def root():\n    from hashed_helper import WEIGHTS\n    return WEIGHTS",
    "from hashed_helper import Base\nclass Ranker(Base): pass\nroot = Ranker()",
]


@pytest.mark.parametrize("source", RANKER_SOURCES)
def test_hash_user_code_changes_only_with_referenced_code(source, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "hashed_ranker.py").write_text(source)
    hashes = []
    for value in (1, 1, 20):
        (tmp_path / "hashed_helper.py").write_text(HELPER_SOURCE.format(value=value))
        importlib.invalidate_caches()
        hashes.append(hash_user_code(importlib.import_module("hashed_ranker").root))
        del sys.modules["hashed_ranker"], sys.modules["hashed_helper"]
    assert hashes[0] == hashes[1] != hashes[2]


def test_hash_user_code_notebook_global_changes_hash():
    namespace = {"__name__": "__main__", "weights": [1]}
    exec("def root(): return weights", namespace)
    before = hash_user_code(namespace["root"])
    namespace["weights"] = [2]
    assert hash_user_code(namespace["root"]) != before


@pytest.mark.slow
def test_hash_user_code_is_equal_across_processes():
    script = """
from dataclasses import dataclass
import torch
from comet_torch.utils.user_code import hash_user_code

@dataclass
class Ranker:
    network: torch.nn.Module
    families = {"batch", "instance", "dataset"}

    @torch.no_grad()
    def score(self, name):
        return name in {"a", "b", "c"}

torch.manual_seed(0)
print(hash_user_code(Ranker(torch.nn.Linear(2, 1))))
"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second
