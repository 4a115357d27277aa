"""Evaluate the text model on a directory of labelled tables, and train its shipped rankers."""

from experiments.harness import run_stages
from experiments.saved_models import measure_text_threshold
from experiments.text.accuracy import measure_accuracy
from experiments.text.distillation import measure_text_distillation
from experiments.text.outlier_clusters import measure_outlier_clusters
from experiments.text.page import measure_page
from experiments.text.prevalence import measure_prevalence
from experiments.text.rankers import train_fold_rankers, train_shipped_rankers
from experiments.text.recall_warnings import measure_recall_warnings
from experiments.text.saved_models import measure_saved_model_speed, measure_saved_models
from experiments.text.speed import measure_setfit, measure_speed

run_stages(
    __doc__,
    {
        "rankers": train_fold_rankers,
        "shipped": train_shipped_rankers,
        "accuracy": measure_accuracy,
        "student": measure_text_distillation,
        "shares": measure_prevalence,
        "warnings": measure_recall_warnings,
        "saved": measure_saved_models,
        "threshold": measure_text_threshold,
        "saved-speed": measure_saved_model_speed,
        "misfits": measure_outlier_clusters,
        "speed": measure_speed,
        "page": measure_page,
        "setfit": measure_setfit,
    },
)
