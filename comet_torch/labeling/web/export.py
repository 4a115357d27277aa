"""Preview and write a session's output, for the page's Finish view.

This is slow, so it runs on the main thread, which alone receives Ctrl-C and can stop cleanly.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from comet_torch.labeling.api import write_run
from comet_torch.labeling.report.instructions import Interface
from comet_torch.labeling.report.summary import Summary
from comet_torch.labeling.report.summary_builder import summarize_run
from comet_torch.labeling.result import LabelingResult
from comet_torch.labeling.session import LabelingSession

_PREVIEW_ACCURACIES = (0.8, 0.9, 0.95, 0.99)
_POLL_TIMEOUT_SECONDS = 0.2  # On Windows, Ctrl-C does not interrupt a wait without a timeout.
_STOPPED_MESSAGE = "The command has ended. Your answers are kept."


class MainThreadExecutor:
    """Runs the jobs of request threads, in order, on the thread that calls `run_until_stopped`."""

    def __init__(self) -> None:
        self._jobs = SimpleQueue[tuple[Callable[[], Any], Future]]()
        self._lock, self._is_stopped = threading.Lock(), False

    def run_job[Result](self, job: Callable[[], Result]) -> Result:
        """Queue `job`, wait for it, and return its result or raise its exception."""
        future = Future[Result]()
        with self._lock:
            if self._is_stopped:
                raise ValueError(_STOPPED_MESSAGE)
            self._jobs.put((job, future))
        return future.result()

    def stop(self) -> None:
        """Refuse new jobs, and let `run_until_stopped` return after the current one."""
        with self._lock:
            self._is_stopped = True

    def run_until_stopped(self) -> None:
        """Run jobs until `stop` or an interrupt. Every unfinished job then raises ValueError."""
        future = None
        try:
            while not self._is_stopped:
                try:
                    job, future = self._jobs.get(timeout=_POLL_TIMEOUT_SECONDS)
                    future.set_result(job())
                except Empty:
                    continue
                except Exception as error:  # The page displays it, and the session continues.
                    assert future
                    future.set_exception(error)
        finally:
            self.stop()
            for pending in [future, *(self._jobs.get()[1] for _ in range(self._jobs.qsize()))]:
                if pending and not pending.done():
                    pending.set_exception(ValueError(_STOPPED_MESSAGE))


class ExportPreview(NamedTuple):
    """What an export would write. `kept_counts` has the predictions kept, by minimum accuracy."""

    summary: Summary
    kept_counts: dict[float, int]
    overwrites_output: bool


class Exporter:
    """Previews and writes the output of a session. Call the slow methods through `executor`.

    `terminal_summary` describes the last output that was written, with advice for the command line.
    """

    def __init__(self, session: LabelingSession) -> None:
        self._session, self.executor = session, MainThreadExecutor()
        self.terminal_summary: Summary | None = None
        self._last_export: tuple[LabelingResult, Summary] | None = None

    def build_preview(self, min_accuracy: float | None) -> ExportPreview:
        """Label the whole table at `min_accuracy`, without writing anything."""
        with self._session.open_run(min_accuracy) as run:
            accuracies = _PREVIEW_ACCURACIES if run.result.fit.assessment else ()
            kept_counts = {value: run.result.count_kept_predictions(value) for value in accuracies}
            overwrites_output = bool(run.output_file.initial_signature)
            return ExportPreview(summarize_run(run, Interface.PAGE), kept_counts, overwrites_output)

    def write_output(self, min_accuracy: float | None) -> Summary:
        """Write the output files, and return their summary with advice for the page."""
        with self._session.open_run(min_accuracy) as run:
            terminal_summary, summary = summarize_run(run), write_run(run, Interface.PAGE)
        self.terminal_summary, self._last_export = terminal_summary, (run.result, summary)
        return summary

    def get_output_path(self) -> Path:
        """Return the absolute path of the last output."""
        return Path(self.get_last_export()[1].output or "").resolve()

    def get_last_export(self) -> tuple[LabelingResult, Summary]:
        """Return the result and the summary of the last output, or raise ValueError."""
        if not self._last_export:
            raise ValueError("Nothing has been written yet. Choose Finish first.")
        return self._last_export


def parse_percentage(text: str) -> float | None:
    """Return a percentage such as "95", "97,5" or "97.5%" as a fraction, or None if it is blank."""
    if not (number := text.replace("%", "").replace(",", ".").strip()):
        return None
    if not number.replace(".", "", 1).isdecimal() or not 1 <= float(number) < 100:
        raise ValueError(f"{text!r} is not a percentage from 1 to below 100, such as 95.")
    return float(number) / 100
