"""Evaluate all compared methods on one split."""

from collections.abc import Mapping, Sequence

from comet_torch.cotraining.presets import PRESETS
from comet_torch.evaluation.splits import Split
from comet_torch.evaluation.trials import Trial, evaluate_supervised_baselines
from comet_torch.training.comparison.competitors import ROUND_0, Competitor, evaluate_competitor
from comet_torch.training.comparison.runner import ResultRecords
from experiments.ablations import AblationEvaluator, evaluate_without_pool
from experiments.baselines import VOTING, evaluate_voting_baseline

LABEL_COUNTS = (30, 300)  # The study uses these in addition to the protocol's 100.

type CompetitorsByPreset = Mapping[str, Sequence[Competitor]]  # Keyed by preset.


def evaluate_methods(
    split: Split, competitors: CompetitorsByPreset, with_ablations: bool = False
) -> ResultRecords:
    """Return the test metrics of the supervised baselines, the default model and `competitors`.

    The method ``preset/ranker`` is the two learners after co-training, as `compare` runs it.
    ``default`` is that preset's final prediction, which does not depend on the ranker.
    """
    default_trial = Trial(split, PRESETS["default"])
    ablations = AblationEvaluator(default_trial)
    results = evaluate_supervised_baselines(split) | {VOTING: evaluate_voting_baseline(split)}
    results |= {"teacher": ablations.teacher_metrics, "committee": ablations.ensemble_metrics}
    results["default"] = ablations.blend_metrics
    if with_ablations:
        results |= ablations.evaluate_without_base_estimators()
        results["without unlabelled rows"] = evaluate_without_pool(split)
    for preset, preset_competitors in competitors.items():
        trial = default_trial if preset == "default" else Trial(split, PRESETS[preset])
        # Reuse the teacher's predictions for this table.
        trial.setup.auxiliary_predictions = default_trial.setup.auxiliary_predictions
        for competitor in preset_competitors:
            state, results[f"{preset}/{competitor.name}"] = evaluate_competitor(trial, competitor)
            if with_ablations and preset == "default" and competitor.name in (ROUND_0, "neural"):
                metrics = ablations.evaluate_with_learners([state])
                results[f"with the learners of {competitor.name}"] = metrics
    return [
        {"method": name, **metrics, "n_test": len(split.X_test)}
        for name, metrics in results.items()
    ]
