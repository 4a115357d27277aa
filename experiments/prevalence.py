"""Measure the coverage and width of prevalence intervals, against the sample's Wilson interval."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from comet_torch.evaluation.splits import Split
from comet_torch.metrics.intervals import CONFIDENCE_LEVEL
from comet_torch.metrics.prevalence import Prevalence, PrevalenceInputs, estimate_prevalences
from comet_torch.training.comparison.runner import ResultRecords
from experiments.label_selection import fit_classifier

N_SAMPLED = 100
# With this value, the noise model's probabilities are about as confident as a real model's.
_DIRICHLET_CONCENTRATION = 0.3


def evaluate_prevalence_intervals(
    method_name: str, per_class: dict[Any, Any], y_true: np.ndarray, sampled_indices: np.ndarray
) -> ResultRecords:
    """Return one record per class, with the coverage and width of its prevalence interval.

    For `method_name` "model", records of a model with random probabilities follow, as a control.
    """
    classes, rng = list(per_class), np.random.default_rng(len(y_true) + int(sampled_indices[0]))
    class_indices = pd.Index(classes).get_indexer(y_true)
    held_out_proba, proba = np.split(
        rng.dirichlet([_DIRICHLET_CONCENTRATION] * len(classes), len(y_true)),
        [len(sampled_indices)],
    )
    sampled_classes = class_indices[sampled_indices]
    sampled_counts = np.bincount(sampled_classes, minlength=len(classes))
    by_method: dict[str, list[Prevalence]] = {
        method_name: [per_class[name].share for name in classes]
    }
    if method_name == "model":
        noise_inputs = PrevalenceInputs(
            sampled_counts,
            np.zeros_like(sampled_counts),
            sampled_classes,
            held_out_proba,
            proba,
            len(proba),
        )
        by_method["noise"] = estimate_prevalences(noise_inputs) or []
    records = []
    for method, prevalences in by_method.items():
        for class_index, interval in enumerate(prevalences):
            true_prevalence = np.mean(class_indices == class_index)
            test = binomtest(int(sampled_counts[class_index]), len(sampled_indices))
            wilson = test.proportion_ci(CONFIDENCE_LEVEL, "wilson")
            records.append(
                {
                    "method": method,
                    "true": true_prevalence,
                    "holds": int(interval.low - 1e-9 <= true_prevalence <= interval.high + 1e-9),
                    "width": interval.high - interval.low,
                    "sample_holds": int(wilson.low <= true_prevalence <= wilson.high),
                    "sample_width": wilson.high - wilson.low,
                }
            )
    return records


def evaluate_prevalence(split: Split) -> ResultRecords:
    """Evaluate the intervals from a simple random sample of rows, which may miss a class."""
    y_true = split.y_train_true
    sampled_indices = np.random.default_rng(split.seed).permutation(len(y_true))[:N_SAMPLED]
    if len(set(y_true[sampled_indices])) < 2:
        return []
    model = fit_classifier(
        split.X_train,
        y_true,
        sampled_indices,
        split.seed,
        sampled=sampled_indices,
        codebook=np.unique(y_true),
    )
    return evaluate_prevalence_intervals("model", model.assess().per_class, y_true, sampled_indices)
