"""The experiment behind docs/accuracy-results.md runs, and its results show nominal coverage."""

from scipy.stats import binomtest

from comet_torch.evaluation.splits import make_split
from experiments import label_selection, spreadsheet_edits
from experiments.estimation import LabelingScenario, evaluate_scenarios
from experiments.harness import RESULTS_DIRECTORY
from experiments.publish.estimation_tables import count_recall_warnings, read_sample_runs
from tests.samples import make_table

SPLIT = make_split(*make_table(400, separation=0.6), seed=0)


def test_failure_rate_in_committed_results_is_never_significantly_above_ten_percent():
    runs = read_sample_runs(RESULTS_DIRECTORY)
    assert runs["is_false"][runs["stated"].notna()].mean() <= 0.11
    for method, failure_mask in runs.groupby("picking")["is_false"]:
        assert len(failure_mask) >= 100, method
        assert binomtest(failure_mask.sum(), len(failure_mask), 0.1, "greater").pvalue > 0.05, (
            method
        )


def test_recall_warnings_in_committed_results_are_false_in_under_five_percent():
    totals = count_recall_warnings(RESULTS_DIRECTORY).loc["all"]
    assert totals["n_warnings"] >= 60  # With none false, fewer could not refute a rate of 5%.
    assert totals["n_false_warnings"] < 0.05 * totals["n_warnings"]


def test_experiment_with_cached_inputs_repeats_its_result_without_a_fit(tmp_path):
    [record] = evaluate_scenarios(
        SPLIT, tmp_path, {"way": LabelingScenario(label_selection.select_first_sorted_rows, 20)}
    )
    assert record["basis"] == "sample"
    assert evaluate_scenarios(SPLIT, tmp_path, {"way": LabelingScenario(selector=None)}) == [record]


def test_experiment_with_edit_that_invalidates_the_sample_gives_no_estimate(monkeypatch):
    edits = {
        "joined": spreadsheet_edits.concatenate_copies,
        "deleted": spreadsheet_edits.delete_confident_rows,
    }
    monkeypatch.setattr(spreadsheet_edits, "EDITS", edits)
    assert [record.get("basis") for record in spreadsheet_edits.evaluate_edits(SPLIT)] == [
        "sample",
        None,
    ]
