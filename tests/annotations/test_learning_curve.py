"""The stored steps of the progress curve."""

from comet_torch.annotations.learning_curve import ProgressStep, append_progress_step


def test_append_progress_step_same_label_count_replaces_last_step():
    steps = [ProgressStep(100, 0.8, None), ProgressStep(120, 0.79, None)]
    assert append_progress_step(steps, ProgressStep(120, 0.7, 0.7)) == [
        steps[0],
        ProgressStep(120, 0.7, 0.7),
    ]
