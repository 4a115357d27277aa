"""A batch labeling run: lock the output files, fit a model, and write them."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from comet_torch.annotations import overwriting
from comet_torch.annotations.file_names import get_default_output_path
from comet_torch.annotations.loading import check_no_conflicts
from comet_torch.io.comet_columns import COMET_COLUMNS
from comet_torch.io.output_files import OutputFile
from comet_torch.io.raw_table import prefix_errors_with_path
from comet_torch.labeling.inputs import LabelingInputs
from comet_torch.labeling.options import LabelOptions
from comet_torch.utils.atomic_files import write_files

# These are lazy so that invalid input is rejected before scikit-learn loads.
lazy from comet_torch.labeling.fit import FitResult, fit_model
lazy from comet_torch.labeling.result import LabelingResult
lazy from comet_torch.models.distilled.serialization import serialize_model


@dataclass(frozen=True)
class LabelingRun:
    """A fitted result, and the locked files that it may be written to.

    `abstentions` are the answers of a program that were not a known class.
    """

    result: LabelingResult
    output_file: OutputFile
    report_file: OutputFile | None
    model_file: OutputFile | None
    abstentions: tuple[str, ...] = ()

    @property
    def backup_notes(self) -> list[str]:
        """A note for each existing file that is backed up instead of replaced."""
        files = (self.output_file, self.report_file, self.model_file)
        return [file.note for file in files if file and file.note]

    @property
    def notes(self) -> list[str]:
        """The notes on backups, on a model that is not saved, and on inputs that have changed."""
        notes = self.backup_notes
        if self.result.options.save_model and not self.model_file:
            notes.append("No model was saved, as there is none yet.")
        return notes + [
            f"{path.name} was saved again during this run, and the output lacks what changed. Run "
            "again to include it."
            for path in self.result.inputs.store.find_changed_files()
        ]

    def describe_model_threshold(self) -> list[str]:
        """Return a note if the model to save has a threshold. Distilling it takes seconds."""
        model = self.result.distill_model() if self.model_file else None
        return [model.describe_threshold()] if model and model.min_confidence else []

    def write_outputs(self, report_html: str | None) -> None:
        """Write the report, the model and the labeled table atomically: all of them or none."""
        inputs, writes = self.result.inputs, []
        with prefix_errors_with_path(inputs.path):
            columns = self.result.build_output_columns()
        if self.report_file and report_html:
            report_bytes = report_html.encode()
            writes.append(self.report_file.prepare_write(lambda stream: stream.write(report_bytes)))
        if self.model_file:
            model_bytes = serialize_model(self.result.distill_model())
            writes.append(self.model_file.prepare_write(lambda stream: stream.write(model_bytes)))
        output_write = self.output_file.prepare_write(
            lambda stream: inputs.table.write(stream, columns, inputs.classes)
        )
        write_files([*writes, output_write])


def check_can_fit(inputs: LabelingInputs) -> None:
    """Raise ValueError if labels conflict, or if `inputs` has fewer than two classes."""
    check_no_conflicts(inputs.store)
    if len(names := inputs.classes) < 2:
        cause = f"the labels hold only one class, {names[0]!r}" if names else "no row has a label"
        raise ValueError(
            f"{inputs.path}: {cause}. To be given rows to label, pass --sample 40 (at random) or "
            "--review 20 (the most useful), or run 'comet-torch review'. To classify text from "
            "class names, pass --codebook"
        )


def check_can_write(inputs: LabelingInputs) -> None:
    """Raise ValueError if the input is a workbook whose formulas new columns would change."""
    if inputs.path.suffix.lower() in (".xlsx", ".xlsm"):
        blank_column = pa.nulls(len(inputs.store.file), pa.string())
        with prefix_errors_with_path(inputs.path):
            inputs.table.write(io.BytesIO(), dict.fromkeys(COMET_COLUMNS, blank_column))


@contextmanager
def lock_output_files(
    inputs: LabelingInputs, options: LabelOptions, back_up_unreadable: bool
) -> Iterator[tuple[OutputFile, OutputFile | None, OutputFile | None]]:
    """Lock and yield the output, the report and the model file that `options` names.

    An existing output that cannot be read is an error, unless `back_up_unreadable` is true.
    """
    path, force = Path(options.output or get_default_output_path(inputs.path)), options.force
    input_paths = [inputs.path, *(file.path for file in inputs.auxiliary_files)]
    with ExitStack() as stack:
        output_lock = overwriting.lock_labeled_output(
            inputs.store, path, input_paths, force, back_up_unreadable
        )
        output, report, model = stack.enter_context(output_lock), None, None
        if options.report:
            lock = overwriting.lock_report_output(Path(options.report), input_paths, force)
            report = stack.enter_context(lock)
        if options.save_model:
            model_lock = overwriting.lock_model_output(Path(options.save_model), input_paths, force)
            model = stack.enter_context(model_lock)
        yield output, report, model


@contextmanager
def open_run(
    inputs: LabelingInputs,
    options: LabelOptions,
    back_up_unreadable: bool = False,
    fit: FitResult | None = None,
) -> Iterator[LabelingRun]:
    """Lock the output files, fit a model, and yield the run. It writes nothing.

    Pass `fit` to reuse an earlier fit on the same `inputs`.
    """
    check_no_conflicts(inputs.store)
    with lock_output_files(inputs, options, back_up_unreadable) as (output, report, model):
        with prefix_errors_with_path(inputs.path):
            result = LabelingResult(inputs, fit or fit_model(inputs, options), options)
        yield LabelingRun(result, output, report, model if result.fit.model else None)
