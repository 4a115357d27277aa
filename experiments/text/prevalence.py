"""Measure the coverage of prevalence intervals on text, with random and with queried labels."""

import numpy as np

from comet_torch.training.comparison.runner import ResultRecords
from experiments.harness import ExperimentContext
from experiments.prevalence import N_SAMPLED, evaluate_prevalence_intervals
from experiments.text.trials import TextTrial, run_on_trials

_N_SEEDS, _N_ACTIVE_LEARNING_SEEDS = 8, 2
_INITIAL_SAMPLE_SIZE, _REVIEW_BATCH_SIZE = 40, 30


def _evaluate_trial(trial: TextTrial) -> ResultRecords:
    """Evaluate a random sample and, on the first seeds, a smaller one with active learning."""
    sampled_indices = trial.permutation[:N_SAMPLED]
    per_class = trial.fit_classifier(sampled_indices, sampled=sampled_indices).assess().per_class
    records = evaluate_prevalence_intervals("model", per_class, trial.y_true, sampled_indices)
    if trial.seed >= _N_ACTIVE_LEARNING_SEEDS:
        return records
    labeled_indices = sampled_indices = sampled_indices[:_INITIAL_SAMPLE_SIZE]
    while True:
        reviewed_indices = labeled_indices[_INITIAL_SAMPLE_SIZE:]
        model = trial.fit_classifier(
            labeled_indices, sampled=sampled_indices, reviewed=reviewed_indices
        )
        if len(labeled_indices) >= N_SAMPLED:
            return records + evaluate_prevalence_intervals(
                "reviewed", model.assess().per_class, trial.y_true, sampled_indices
            )
        labeled_indices = np.append(labeled_indices, model.suggest_review(_REVIEW_BATCH_SIZE))


def measure_prevalence(context: ExperimentContext) -> None:
    """Run the stage that evaluates prevalence intervals on the text tables."""
    run_on_trials(context, "text-shares", _evaluate_trial, _N_SEEDS)
