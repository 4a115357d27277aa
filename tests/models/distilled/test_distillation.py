"""`distill` on a transfer set, with the fast budget that large tables use."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from comet_torch.models.distilled.distillation import FAST_BUDGET, MLPTargets, TransferSet, distill
from comet_torch.preprocessing.column_rules import ColumnRules
from comet_torch.preprocessing.type_inference import build_typed_table

_rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "sender": _rng.choice(["ann@example.org", "bob@example.org"], 400),
        "noise": _rng.normal(size=400),
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(_rng.integers(300, size=400), "D"),
        "amount": _rng.normal(size=400),
    }
)
LOGITS = np.where(FRAME["sender"] == "ann@example.org", 1.5, -1.5) + FRAME["amount"].to_numpy()
PROBA = 1 / (1 + np.exp(np.column_stack([LOGITS, -LOGITS])))
TABLE = build_typed_table(FRAME, np.full(400, -1), ColumnRules(kinds={"sender": "nominal"}))


@pytest.fixture(scope="module")
def model():
    transfer_set = TransferSet(TABLE.parsed_frame, TABLE.schema, np.array([3, 0, 2, 1]))
    budget = replace(FAST_BUDGET, n_mlp_steps=300)
    return distill(transfer_set, budget, 0, MLPTargets(TABLE.parsed_frame, PROBA))


def test_distill_without_anonymizing_learns_from_identifier_categories(model):
    assert np.abs(model.predict_unweighted(TABLE.parsed_frame) - PROBA).mean() < 0.02


def test_compute_column_effects_recovers_each_columns_term(model):
    effects = model.compute_column_effects(TABLE.parsed_frame, np.arange(4))
    sender, noise, day, amount = (effects[..., 1] - effects[..., 0]).T
    assert np.corrcoef(amount, FRAME["amount"])[0, 1] > 0.95
    assert ((sender > 0) == (FRAME["sender"] == "ann@example.org")).all()
    assert max(np.abs(noise).mean(), np.abs(day).mean()) < 0.15
