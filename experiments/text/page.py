"""Time the review page on a large text table, while its model is being refitted."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.benchmark.page import open_review_page, time_annotation, time_search
from experiments.harness import ExperimentContext, save_result
from experiments.text.speed import N_LONG_ROWS, enlarge_text_table

_DATASET_NAME, _N_ANNOTATIONS, _N_SEARCHES = "banking77", 120, 40


def measure_page(context: ExperimentContext) -> None:
    """Time annotations and searches, starting from the class names and no labels.

    Each search follows an annotation, which starts a fit.
    """
    [dataset] = (
        dataset
        for dataset in context.get_table_directory().datasets()
        if dataset.name == _DATASET_NAME
    )
    frame, labels = context.source(dataset)
    table = enlarge_text_table(frame.assign(target=labels), N_LONG_ROWS)
    y_true, rng = table.pop("target").to_numpy(object), np.random.default_rng(0)
    words = table.iloc[: 10 * _N_SEARCHES, 0].str.lower().str.split().explode()
    queries = rng.permutation(words[words.str.isalpha()].unique())[:_N_SEARCHES]
    with tempfile.TemporaryDirectory() as directory:
        table.to_csv(path := Path(directory, "table.csv"), index=False)
        (codebook_path := Path(directory, "classes.txt")).write_text("\n".join(sorted(set(y_true))))
        start = time.perf_counter()
        with open_review_page(path, "target", "--codebook", codebook_path) as page:
            durations = {"From the command to the first model": [time.perf_counter() - start]}
            durations["The next row"] = [
                time_annotation(page, y_true) for _ in range(_N_ANNOTATIONS)
            ]
            durations["A search"] = []
            for query in queries:
                time_annotation(page, y_true)
                page.keyboard.press("r")
                page.wait_for_selector("main[aria-busy=false]")
                durations["A search"].append(time_search(page, query))
                page.keyboard.press("Escape")
    records = [
        {"work": task, "seconds": elapsed}
        for task, seconds in durations.items()
        for elapsed in seconds
    ]
    save_result(context.results_directory, "text-page", pd.DataFrame(records))
