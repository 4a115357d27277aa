"""The options of a labeling run. The command line imports this module, so it needs no NumPy."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from comet_torch.io.options import ReadOptions


@dataclass(frozen=True, kw_only=True)
class LabelOptions(ReadOptions):
    """The options of `label_file` and `Labeler`, named as in ``comet-torch label``.

    All are keyword-only. Those from `ignore` on control how the file is read, and most of them are
    stored in the output for later runs.

    Parameters
    ----------
    output : str or path, optional
        The labeled copy to write. By default NAME.labeled.EXT, beside the input.
    report : str or path, optional
        An HTML report to write as well.
    save_model : str or path, optional
        A file for the distilled model, which `load_model` reads.
    by : str, optional
        A column in each of whose groups the class prevalence is estimated. Dates group by month.
    force : bool, default=False
        Replace an existing output, report or model. One that holds other data is backed up.
    min_confidence : float, default=0.0
        Leave ``comet_label`` blank where the confidence is below this value.
    min_accuracy : float, optional
        Selective prediction: write only the most confident predictions, as many as reach this
        accuracy with 90% confidence.
    sampled : bool, default=False
        Declare that the labels in the file are a random sample of its rows.
    learn_from : list of str or path, default=()
        Other files whose labels are also used for training.
    sample : int, optional
        The number of random rows to mark for labeling. 0 abandons an unfinished sample, and marks
        no random row.
    review : int, default=0
        The number of rows to mark for labeling by active learning.
    probabilities : bool, default=False
        Add a column with each class's probability.
    explain : bool, default=False
        Add a column with a short explanation of each prediction.
    class_weight, preset, ranker, teacher, verbose
        As for `CoMetClassifier`.
    seed : int, default=0
        The estimator's `random_state`. It also seeds the samples.
    jobs : int, default=-1
        The estimator's `n_jobs`.
    ignore : list of str, default=()
        Columns that are neither used as features nor shown.
    unlabeled, classes : list of str, default=()
        Target values that mean "no label", and values such as "NA" that are class names.
    kinds, decimal, dates, case_sensitive, codebook
        As for `CoMetClassifier`.
    embeddings : str, path or None
        As for `CoMetClassifier`. By default the previous run's choice, or else "auto".
    sheet : str, optional
        The sheet of a workbook, if several have the target column.
    encoding : str, optional
        The character encoding, such as "cp1252". It is detected by default.
    literal_quotes : bool, default=False
        Read quotation marks in a CSV file as plain text.
    forget_options : bool, default=False
        Discard the options that an earlier run stored in the file.

    Examples
    --------
    >>> LabelOptions(sample=40, ignore=["customer_id"]).ignore
    ('customer_id',)
    """

    output: str | os.PathLike | None = None
    report: str | os.PathLike | None = None
    save_model: str | os.PathLike | None = None
    by: str | None = None
    force: bool = False
    min_confidence: float = 0.0
    min_accuracy: float | None = None
    sampled: bool = False
    learn_from: Sequence[str | os.PathLike] = ()
    sample: int | None = None
    review: int = 0
    probabilities: bool = False
    explain: bool = False
    class_weight: dict[str, float] | str | None = None
    preset: str = "default"
    ranker: Any = "neural"
    teacher: str | os.PathLike | None = None
    seed: int = 0
    jobs: int = -1
    verbose: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.min_confidence <= 1:
            raise ValueError(f"min_confidence must be between 0 and 1, got {self.min_confidence}")
        if self.min_accuracy is not None and not 0 < self.min_accuracy < 1:
            raise ValueError(f"min_accuracy must be above 0 and below 1, got {self.min_accuracy}")
        if (row_count := min(self.sample or 0, self.review)) < 0:
            raise ValueError(f"sample and review must not be negative, got {row_count}")
        if isinstance(self.learn_from, str | os.PathLike):
            raise ValueError(f"learn_from must be a list, such as [{str(self.learn_from)!r}]")
