"""The shipped rankers outperform random choice in real co-training runs."""

import numpy as np

from comet_torch.cotraining.loop import make_scorer
from comet_torch.cotraining.rankers.loading import load_ranker
from tests.samples import make_trial, run_rounds


def test_neural_ranker_chooses_better_batches_than_random(preset):
    """A choice is ranked by its gain in test AUC among the candidates. Chance gives 0.5."""
    ranks = {"neural": [], "random": []}
    scorers = {name: make_scorer(load_ranker(name, preset)) for name in ranks}
    for seed in range(3):
        trial = make_trial(preset, seed, n_rows=900)
        for finished_round in run_rounds(trial, n_rounds=6):
            gains = trial.test_oracle(finished_round.proposal)
            for name, scorer in scorers.items():
                ranks[name].append((gains < gains[scorer(finished_round.proposal).argmax()]).mean())
    assert np.mean(ranks["random"]) < 0.65 < np.mean(ranks["neural"])


def test_neural_ranker_after_twenty_rounds_has_higher_auc_than_random():
    aucs = {"neural": [], "random": []}
    for seed in range(3):
        trial = make_trial("paper", seed, n_rows=900)
        for name, values in aucs.items():
            state = run_rounds(trial, name, 20)[-1].state
            values.append(trial.evaluate_model(trial.setup.collect_learners([state]))["auc"])
    assert 1 - np.mean(aucs["neural"]) < 0.9 * (1 - np.mean(aucs["random"]))
