"""Evaluate on the tuning suite, on which all design choices are made."""

from collections.abc import Callable
from functools import partial
from typing import Any

from comet_torch.training.comparison.competitors import resolve_competitors
from experiments.distillation import measure_distillation
from experiments.harness import ExperimentContext, run_stages
from experiments.learning_curves import MIN_ROWS, compute_learning_curves
from experiments.methods import evaluate_methods
from experiments.prevalence import evaluate_prevalence
from experiments.saved_models import evaluate_saved_model

CONDITIONS: dict[str, dict[str, Any]] = {
    "20-labels": {"n_labels": 20},
    "300-labels": {"n_labels": 300, "n_seeds": 5},
    "1000-labels": {
        "n_labels": 1000,
        "n_seeds": 3,
        "split_filter": lambda split: len(split.X_train) >= 1016,
    },
    "multiclass": {"binary": False, "split_filter": lambda split: 2 <= split.y_train.max() < 10},
    "balanced": {"sampling": "balanced", "n_seeds": 3},
}


def run_default_stage(context: ExperimentContext) -> None:
    """Evaluate the default model, with its ablations."""
    competitors = {"default": resolve_competitors({"neural": "neural"}, "default")}
    context.run_on_splits(
        "tuning-default",
        evaluate_methods,
        context.load_suite("tuning"),
        lambda dataset: (competitors, True),
    )


def run_condition_stage(name: str, context: ExperimentContext) -> None:
    """Evaluate the default model and the baselines under the protocol `CONDITIONS[name]`."""
    context.run_on_splits(
        f"tuning-{name}",
        evaluate_methods,
        context.load_suite("tuning"),
        lambda dataset: ({},),
        **CONDITIONS[name],
    )


def run_review_stage(context: ExperimentContext) -> None:
    """Compare active learning with random labels, on the tables that fill the protocol's pool."""
    context.run_on_splits(
        "tuning-review",
        compute_learning_curves,
        context.load_suite("tuning"),
        split_filter=lambda split: len(split.X_train) >= MIN_ROWS,
    )


STAGES: dict[str, Callable[[ExperimentContext], None]] = {
    "default": run_default_stage,
    **{name: partial(run_condition_stage, name) for name in CONDITIONS},
    "review": run_review_stage,
    "student": measure_distillation,
    "shares": lambda context: context.run_on_splits(
        "tuning-shares", evaluate_prevalence, context.load_suite("tuning"), n_seeds=2, binary=False
    ),
    "saved": lambda context: context.run_on_splits(
        "tuning-saved", evaluate_saved_model, context.load_suite("tuning"), n_seeds=1
    ),
}

if __name__ == "__main__":
    run_stages(__doc__, STAGES)
