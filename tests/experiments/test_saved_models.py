"""The committed results on saved thresholds support docs/saved-models.md."""

from experiments.harness import RESULTS_DIRECTORY
from experiments.publish.saved_model_tables import read_threshold_runs


def test_saved_threshold_on_new_rows_falls_short_in_at_most_a_tenth_of_runs():
    runs = read_threshold_runs(RESULTS_DIRECTORY).query("model == 'saved'")
    assert len(runs) >= 200
    for suite, suite_runs in runs.groupby("suite"):
        # A threshold that keeps nothing never falls short, so most runs must keep rows.
        assert suite_runs["keeps_rows"].mean() > 0.5, suite
        assert suite_runs.loc[suite_runs["keeps_rows"], "falls_short"].mean() <= 0.1, suite
