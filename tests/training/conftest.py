from contextlib import contextmanager

import pytest
import torch

from tests.samples import make_table


@pytest.fixture(scope="session")
def small_tables(tmp_path_factory):
    """A directory of two tables that are small enough for fast collection."""
    directory = tmp_path_factory.mktemp("small-tables")
    for seed, name in enumerate("ab"):
        X, y_true = make_table(250, seed=seed, separation=0.6)
        X.assign(target=y_true).to_parquet(directory / f"{name}.parquet")
    return directory


@pytest.fixture
def changed_torch_defaults():
    """A context manager that changes torch's defaults, and asserts that its body preserves them."""

    @contextmanager
    def change_defaults():
        torch.set_default_dtype(torch.float64)
        try:
            with torch.device("meta"), torch.autocast("cpu"), torch.no_grad():
                yield
                assert (torch.empty(1).dtype, torch.empty(1).is_meta) == (torch.float64, True)
                assert torch.is_autocast_enabled("cpu") and not torch.is_grad_enabled()
        finally:
            torch.set_default_dtype(torch.float32)

    return change_defaults
