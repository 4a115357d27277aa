"""`label_file`, which joins a labeling run to its summary and its report."""

import os
from dataclasses import replace
from pathlib import Path

from comet_torch.annotations.writer import journal_file_annotations
from comet_torch.labeling.batch import LabelingRun, check_can_fit, open_run
from comet_torch.labeling.inputs import read_inputs
from comet_torch.labeling.options import LabelOptions
from comet_torch.labeling.report.instructions import Interface

# These are lazy so that invalid input is rejected before scikit-learn loads.
lazy from comet_torch.labeling.report.rendering import render_report
lazy from comet_torch.labeling.report.summary import Summary
lazy from comet_torch.labeling.report.summary_builder import summarize_run


def label_file(
    path: str | os.PathLike, target: str, options: LabelOptions | None = None
) -> Summary:
    """Write a copy of a table with every row labeled, as ``comet-torch label`` does.

    Parameters
    ----------
    path : str or path
        A CSV, TSV, xlsx, Parquet, JSON Lines or ARFF file. It is never modified.
    target : str
        The column with the labels, blank where a row has none.
    options : LabelOptions, optional
        The command's other options.

    Returns
    -------
    Summary
        The output's path, the label counts, the estimated accuracy and the next step. Its fields
        are the keys of ``--json``, and it prints as the command's summary.

    Raises
    ------
    ValueError, OSError
        With a one-line message that names the cause. No file is written then.

    Examples
    --------
    >>> summary = label_file("customers.csv", "churn", LabelOptions(review=20))  # doctest: +SKIP
    >>> summary.output  # doctest: +SKIP
    'customers.labeled.csv'
    """
    options = options or LabelOptions()
    requests_labels = bool(options.sample or options.review)
    allow_new_target = requests_labels or options.codebook is not None
    inputs = read_inputs(Path(path), target, options, allow_new_target)
    if not requests_labels:
        check_can_fit(inputs)
    with open_run(inputs, options) as run:
        if not requests_labels and (reason := run.result.fit.no_model_reason):
            raise ValueError(f"{inputs.path}: {reason}")
        summary = write_run(run)
    journal_file_annotations(inputs.store)
    return summary


def write_run(run: LabelingRun, interface: Interface = Interface.COMMAND) -> Summary:
    """Write the files of `run`, and return its summary, worded for `interface`."""
    summary = summarize_run(run, interface)
    summary = replace(summary, notes=[*summary.notes, *run.describe_model_threshold()])
    run.write_outputs(render_report(run.result, summary) if run.report_file else None)
    return summary
