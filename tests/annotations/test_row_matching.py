"""Rows are matched across versions of a table, and never to a different row."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from comet_torch.annotations.counter_columns import is_counter
from comet_torch.annotations.row_hashes import NOT_FOUND, HashedRows, hash_cells
from comet_torch.annotations.row_matching import match_rows

seeds = st.integers(0, 999)


def hash_rows(frame):
    hashes = np.column_stack([hash_cells(column) for _, column in frame.items()])
    counters = tuple(index for index, name in enumerate(frame) if is_counter(frame[name]))
    return HashedRows.from_table(tuple(frame), hashes, np.arange(len(frame)), counters)


def make_table(seed, n_rows=150):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.integers(6, size=(n_rows, 4))).add_prefix("c")
    return frame.assign(id=range(n_rows), amount=rng.normal(size=n_rows))


@given(seeds, st.floats(0.1, 1), st.lists(st.sampled_from(["id", "amount", "c0"]), max_size=2))
def test_match_rows_sorted_and_filtered_table_matches_only_equal_rows(
    seed, fraction, deleted_columns
):
    frame = make_table(seed)
    new_frame = frame.sample(frac=fraction, random_state=seed).drop(columns=deleted_columns)
    indices = match_rows(hash_rows(frame), hash_rows(new_frame))
    mask = indices != NOT_FOUND
    assert len(set(indices[mask])) == mask.sum()
    assert (
        new_frame.iloc[indices[mask]].to_numpy() == frame[new_frame.columns][mask].to_numpy()
    ).all()
    if not {"id", "amount"} <= set(deleted_columns):
        assert new_frame.index[indices[mask]].tolist() == sorted(new_frame.index)


@given(seeds)
def test_match_rows_other_table_with_same_ids_matches_none(seed):
    assert (
        match_rows(hash_rows(make_table(seed)), hash_rows(make_table(seed + 1))) == NOT_FOUND
    ).all()


def test_hash_cells_known_values_equal_stored_hashes():
    columns = [
        pd.Series([12.4, 12.4000001, 1234567890123, -0.0, np.nan]),
        pd.Series(["Köln", " KÖLN", None]),
        pd.Series(pd.to_datetime(["2024-09-21 10:30:00", "2024-09-21 10:30:59"]).as_unit("us")),
    ]
    assert [hash_cells(column).tolist() for column in columns] == [
        [3258667662, 3258667662, 3765172487, 1640531526, 0],
        [4004059903, 4004059903, 0],
        [3480478370, 3480478370],
    ]
