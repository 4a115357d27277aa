"""Label a table from few labels with CoMet: co-training steered by a meta-learned ranker."""

from comet_torch.utils.version import __version__
lazy from comet_torch.cotraining.candidate_scoring import score_candidates
lazy from comet_torch.cotraining.rankers.loading import load_ranker
lazy from comet_torch.estimator.classifier import CoMetClassifier
lazy from comet_torch.estimator.model_selection import LabeledKFold

# Each loads on first use, so that the command line starts without torch or scikit-learn.
lazy from comet_torch.labeling.api import label_file
lazy from comet_torch.labeling.labeler import Labeler
lazy from comet_torch.labeling.options import LabelOptions
lazy from comet_torch.models.distilled.serialization import load_model
lazy from comet_torch.training.comparison.compare import compare

__all__ = [
    "CoMetClassifier",
    "LabelOptions",
    "LabeledKFold",
    "Labeler",
    "__version__",
    "compare",
    "label_file",
    "load_model",
    "load_ranker",
    "score_candidates",
]
