"""Time the review page in Chromium: from a key press to the next row, and to an updated model."""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from playwright.sync_api import Page, sync_playwright

from experiments.benchmark.timing import BenchmarkContext, TimingRecords, make_synthetic_table

_N_ANNOTATIONS = 8
_TIMEOUT_MS, _KEY_DELAY_MS = 300_000, 350  # The page ignores keys in a row's first 300 ms.
# Presses the keys or types the query, and returns the seconds until the element's text has changed
# and the page has been rendered.
_TIMING_SCRIPT = """async ([selector, keys, query]) => {
  const text = () => document.querySelector(selector).textContent;
  const [before, start] = [text(), performance.now()];
  for (const key of keys) {
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  }
  if (query) {
    document.querySelector("#query").value = query;
    document.querySelector("#query").dispatchEvent(new Event("input"));
  }
  do await new Promise(requestAnimationFrame); while (text() === before);
  return (performance.now() - start) / 1000;
}"""


@contextmanager
def open_review_page(path: Path, target: str, *options: object) -> Iterator[Page]:
    """Start `comet-torch review` on `path`, and yield its page once the first model is fitted."""
    command = [sys.executable, "-m", "comet_torch", "review", path, "--target", target, *options]
    arguments = [*map(str, command), "--no-browser"]
    with (
        subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process,
        sync_playwright() as playwright,
    ):
        assert process.stdout
        try:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(process.stdout.readline().strip())
            wait_for_model(page)
            yield page
        finally:
            process.kill()


def wait_for_model(page: Page) -> None:
    """Block until the model has been fitted to all annotations."""
    page.wait_for_timeout(_KEY_DELAY_MS + 100)
    page.get_by_text("Up to date").wait_for(timeout=_TIMEOUT_MS)


def time_annotation(page: Page, y_true: np.ndarray) -> float:
    """Label the displayed row from `y_true`, and return the seconds until the next row appears."""
    page.wait_for_timeout(_KEY_DELAY_MS)
    label = y_true[int(page.locator("#question").get_attribute("data-row") or 0)]
    keys = page.locator(f'#class-buttons [data-label="{label}"] kbd').text_content()
    return page.evaluate(_TIMING_SCRIPT, ["#question", keys, ""])


def time_search(page: Page, query: str) -> float:
    """Search for `query`, and return the seconds until the results appear."""
    return page.evaluate(_TIMING_SCRIPT, ["#rows-list", "", query])


def time_review_page(context: BenchmarkContext) -> TimingRecords:
    """Time the slowest of several annotations, starting from 100 labels.

    The later annotations do not wait for the model, so they overlap with refits.
    """
    for n_rows, n_classes in ((5000, 2), (500_000, 2), (5000, 5)):
        X, y = make_synthetic_table(n_rows, 20, n_rows, n_classes)
        path = context.directory / f"{n_rows}-{n_classes}.parquet"
        labels = pd.Series(y[:100], dtype="Int8")
        pd.DataFrame(X.round(4)).add_prefix("x").assign(y=labels).to_parquet(path)
        with open_review_page(path, "y") as page:
            next_row_seconds, refit_seconds = [], []
            for _ in range(_N_ANNOTATIONS):
                next_row_seconds.append(time_annotation(page, y))
                start = time.perf_counter()
                wait_for_model(page)
                refit_seconds.append(time.perf_counter() - start)
            next_row_seconds += [time_annotation(page, y) for _ in range(3 * _N_ANNOTATIONS)]
        task = f"`review`, {n_rows:,} rows, {n_classes} classes"
        yield {"work": f"{task}: the next row", "seconds": max(next_row_seconds)}
        yield {"work": f"{task}: the model has caught up", "seconds": max(refit_seconds)}
