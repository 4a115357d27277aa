"""Plot the results of the study and of the tuning suite."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from comet_torch.cotraining.loop import N_ROUNDS
from comet_torch.metrics.paired_tests import compute_paired_difference
from comet_torch.training.comparison.competitors import CURVE_ROUNDS
from experiments.baselines import VOTING
from experiments.harness import ROOT
from experiments.learning_curves import ACTIVE_LEARNING, RANDOM
from experiments.methods import LABEL_COUNTS
from experiments.publish.estimation_tables import read_learning_curves
from experiments.publish.results import (
    DEFAULT,
    FOREST,
    STANDARD_COTRAINING,
    MethodResults,
    compute_error_reductions,
    format_method_name,
    read_results,
)
from experiments.publish.study_tables import read_study_results

FIGURE_DIRECTORY = ROOT / "docs" / "figures"

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLORS = frozendict(
    neural="#0072B2",
    forest="#D55E00",
    rule="#009E73",
    random="#999999",
    confidence="#CC79A7",
    oracle="#000000",
)


def _create_panels(panel_count: int, height: float = 4.2) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(10, height), layout="constrained")
    panels = list(figure.subplots(1, panel_count, squeeze=False, sharey=True)[0])
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    return figure, panels


def _format_plain_name(method: str) -> str:
    return format_method_name(method).replace("`", "")


def plot_auc_by_round(runs: MethodResults) -> Figure:
    """Plot the two learners' mean test AUC by round, for each preset and ranker."""
    figure, panels = _create_panels(2)
    for panel, preset in zip(panels, ("paper", "default"), strict=True):
        initial_auc = runs.compute_mean(f"{preset}/round 0")
        for name, color in _COLORS.items():
            if f"{preset}/{name}" in set(runs.records["method"]):
                metrics = [*(f"auc_{round_number}" for round_number in CURVE_ROUNDS), "auc"]
                curve = [
                    initial_auc,
                    *(runs.compute_mean(f"{preset}/{name}", metric) for metric in metrics),
                ]
                panel.plot([0, *CURVE_ROUNDS, N_ROUNDS], curve, ".-", color=color, label=name)
        for name, style in ((FOREST, "--"), (VOTING, ":")):
            panel.axhline(
                runs.compute_mean(name),
                color="#555555",
                linestyle=style,
                label=f"supervised {name}",
            )
        panel.set(
            title=f"{preset} preset: the two learners", xlabel="round", xticks=range(0, 21, 5)
        )
    panels[0].set_ylabel("mean test AUC")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def plot_gains_by_dataset(runs: MethodResults) -> Figure:
    """Plot three AUC differences for each dataset, with 95% intervals over seeds."""
    figure, panels = _create_panels(3, height=8)
    aucs = runs.records.pivot_table("auc", ["dataset", "seed"], "method")
    pairs = (
        (DEFAULT, VOTING),
        ("paper/neural", "paper/round 0"),
        ("paper/neural", "paper/forest"),
    )
    order = (aucs[pairs[0][0]] - aucs[pairs[0][1]]).groupby("dataset").mean().sort_values().index
    for panel, (method, baseline) in zip(panels, pairs, strict=True):
        gains = (aucs[method] - aucs[baseline]).unstack().loc[order]
        margins = [compute_paired_difference(row, 0).margin for _, row in gains.iterrows()]
        panel.errorbar(
            gains.mean(axis=1), order, xerr=margins, fmt="o", markersize=4, color=_COLORS["neural"]
        )
        panel.axvline(0, color="#555555")
        panel.set(
            title=f"{_format_plain_name(method)}\nminus {_format_plain_name(baseline)}",
            xlabel="test AUC",
        )
        panel.margins(y=0.02)
        panel.locator_params(axis="x", nbins=4)
    return figure


def plot_gain_by_initial_auc(runs: MethodResults) -> Figure:
    """Plot each dataset's error reduction against its AUC before co-training."""
    figure, panels = _create_panels(2)
    errors = 1 - runs.pivot_by_dataset()
    initial_auc = 1 - errors["paper/round 0"]
    for panel, name in zip(panels, ("forest", "neural"), strict=True):
        gains = 100 * compute_error_reductions(errors[f"paper/{name}"], errors[STANDARD_COTRAINING])
        trend = stats.spearmanr(initial_auc, gains)
        panel.scatter(initial_auc, gains, color=_COLORS[name])
        panel.axhline(0, color="#555555")
        title = f"paper, {name}: Spearman {trend.statistic:+.2f} (p = {trend.pvalue:.2g})"
        panel.set(title=title, xlabel="test AUC at round 0")
    panels[0].set_ylabel("error reduction over standard co-training (%)")
    return figure


def plot_error_by_label_count(results_directory: Path) -> Figure:
    """Plot mean error by label count, on the datasets that have results for every count."""
    figure, [panel] = _create_panels(1)
    stages = {100: "study"} | {count: f"study-labels-{count}" for count in LABEL_COUNTS}
    aucs = {
        count: MethodResults(read_results(results_directory, stages[count])).pivot_by_dataset()
        for count in sorted(stages)
    }
    common_datasets = sorted(set.intersection(*(set(table.index) for table in aucs.values())))
    for method, color, style in (
        (STANDARD_COTRAINING, _COLORS["confidence"], "-"),
        ("paper/neural", _COLORS["rule"], "-"),
        ("paper/round 0", _COLORS["rule"], ":"),
        (FOREST, "#555555", "--"),
        (VOTING, "#555555", ":"),
        (DEFAULT, _COLORS["neural"], "-"),
    ):
        errors = [1 - np.mean(table.loc[common_datasets, method]) for table in aucs.values()]
        panel.plot(
            list(aucs),
            errors,
            marker=".",
            color=color,
            linestyle=style,
            label=_format_plain_name(method),
        )
    panel.set(
        xscale="log",
        xlabel="given labels",
        ylabel=f"mean 1 - AUC on {len(common_datasets)} datasets",
    )
    panel.set_xticks(list(aucs), list(map(str, aucs)))
    panel.minorticks_off()
    figure.legend(loc="outside right center", frameon=False)
    return figure


def plot_learning_curves(results_directory: Path) -> Figure:
    """Plot the learning curves of active learning and of random labels."""
    figure, [panel] = _create_panels(1, height=3.6)
    curves = read_learning_curves(results_directory)
    for method, name, color in (
        (FOREST, "random forest, random labels", "#555555"),
        (RANDOM, "default, random labels", _COLORS["rule"]),
        (ACTIVE_LEARNING, "default, labels that it chose", _COLORS["neural"]),
    ):
        panel.plot(100 * curves[method].dropna(), marker=".", color=color, label=name)
    panel.set(xlabel="labels", ylabel="mean error rate (%)")
    panel.legend(frameon=False)
    return figure


def draw_figures(results_directory: Path, output_directory: Path) -> None:
    """Write the study's four figures to `output_directory`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    runs = read_study_results(results_directory)
    for name, figure in {
        "auc-by-round": plot_auc_by_round(runs),
        "per-dataset": plot_gains_by_dataset(runs),
        "gain-by-start": plot_gain_by_initial_auc(runs),
        "error-by-labels": plot_error_by_label_count(results_directory),
    }.items():
        figure.savefig(output_directory / f"{name}.png", dpi=110)
