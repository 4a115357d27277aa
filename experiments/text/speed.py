"""Time `label` against baseline scripts, from start to exit, each with its default threading."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.benchmark.timing import N_LABELS, TimingRecords, create_timing_record, time_process
from experiments.harness import ExperimentContext, save_result
from experiments.text.rankers import load_held_out_ranker

TIMED_DATASETS = ("news_headlines", "banking77", "congress_bills")
SETFIT_DATASETS = ("tweet_emotion", "news_headlines", "product_names")
N_LONG_ROWS, _N_ADDED_WORDS = 100_000, 3
_READ_CODE = """
import sys, pandas as pd
table = pd.read_csv(sys.argv[1])
texts, labeled_mask = table.iloc[:, 0].fillna(""), table["target"].notna().to_numpy()
y = table["target"][labeled_mask]
name = "sentence-transformers/all-MiniLM-L6-v2"
"""
_WRITE_CODE = "table.assign(comet_label=labels).to_csv(sys.argv[2], index=False)"
_EMBEDDING_SCRIPT = f"""{_READ_CODE}
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression
X = SentenceTransformer(name).encode(texts.tolist(), normalize_embeddings=True)
labels = LogisticRegression(alpha=0.1).fit(X[labeled_mask], y).predict(X)
{_WRITE_CODE}"""
# The settings of SetFit's paper: 20 positive and 20 negative pairs per label, and one epoch.
_SETFIT_SCRIPT = f"""{_READ_CODE}
from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments
model = SetFitModel.from_pretrained(name)
data = Dataset.from_dict({{"text": list(texts[labeled_mask]), "label": list(y)}})
settings = TrainingArguments(
    output_dir=sys.argv[2] + ".work", num_iterations=20, save_strategy="no", report_to="none"
)
Trainer(model=model, args=settings, train_dataset=data).train()
labels = list(model.predict(texts.tolist()))
{_WRITE_CODE}"""
_IMPORT_SCRIPT = (
    "import comet_torch.labeling.api, comet_torch.estimator.classifier, "
    "comet_torch.labeling.report.rendering, torch"
)


class TimedTable:
    """A table to time commands on, with 100 labels and a ranker that has not seen its family."""

    def __init__(
        self, context: ExperimentContext, name: str, directory: Path, n_rows: int | None = None
    ) -> None:
        [dataset] = (
            dataset for dataset in context.get_table_directory().datasets() if dataset.name == name
        )
        self.name, self.directory, (frame, labels) = name, directory, context.source(dataset)
        self.table = frame.assign(target=labels)
        if n_rows:
            self.table = enlarge_text_table(self.table, n_rows)
        load_held_out_ranker(dataset, context, "neural").save(self.directory / "ranker.safetensors")

    def measure_command(self, script: str | None) -> tuple[float, float, float]:
        """Return the seconds, megabytes and accuracy of `script`, or of `label` if it is None.

        `label` gets a codebook with the class names.
        """
        table, path, output = self.table, self.directory / "in.csv", self.directory / "out.csv"
        labeled_mask = np.random.default_rng(0).permutation(len(table)) < N_LABELS
        table.assign(target=table["target"].where(labeled_mask)).to_csv(path, index=False)
        class_names = table[["target"]].drop_duplicates().set_axis(["class"], axis=1)
        class_names.to_csv(codebook := self.directory / "classes.csv", index=False)
        label_command = ["-m", "comet_torch", "label", path, "--target", "target", "-o", output]
        label_command += ["--codebook", codebook, "--ranker", self.directory / "ranker.safetensors"]
        command = ["-c", script, path, output] if script else label_command
        seconds, megabytes, _ = time_process(*command, single_threaded=False)
        correct_mask = (
            pd.read_csv(output, usecols=["comet_label"])["comet_label"] == table["target"]
        )
        output.unlink()
        return seconds, megabytes, float(correct_mask[~labeled_mask].mean())

    def compare_with(self, baseline: str, script: str) -> dict:
        """Return the timing record of `label` against the `script` named `baseline`."""
        seconds, megabytes, accuracy = self.measure_command(None)
        baseline_seconds, baseline_megabytes, baseline_accuracy = self.measure_command(script)
        task = f"`{self.name}`, {len(self.table):,} rows"
        memory = {"megabytes": megabytes, "beside_megabytes": baseline_megabytes}
        accuracies = {"accuracy": accuracy, "beside_accuracy": baseline_accuracy}
        return create_timing_record(
            task, seconds, baseline, baseline_seconds, **memory, **accuracies
        )


def enlarge_text_table(table: pd.DataFrame, n_rows: int) -> pd.DataFrame:
    """Return `table` resampled to `n_rows`, with random words appended to each text.

    Without those words, duplicate texts would be embedded only once.
    """
    rng = np.random.default_rng(0)
    enlarged = table.iloc[rng.integers(len(table), size=n_rows)].reset_index(drop=True)
    words = rng.choice(" ".join(table.iloc[:, 0]).split(), (n_rows, _N_ADDED_WORDS))
    enlarged.iloc[:, 0] += [" " + " ".join(added_words) for added_words in words]
    return enlarged


def _compare_with_embedding_script(context: ExperimentContext, directory: Path) -> TimingRecords:
    # Untimed: downloads the model.
    TimedTable(context, TIMED_DATASETS[0], directory).measure_command(_EMBEDDING_SCRIPT)
    for name in TIMED_DATASETS:
        yield TimedTable(context, name, directory).compare_with("the script", _EMBEDDING_SCRIPT)
    yield TimedTable(context, TIMED_DATASETS[0], directory, N_LONG_ROWS).compare_with(
        "the script", _EMBEDDING_SCRIPT
    )
    seconds, megabytes, _ = time_process("-c", _IMPORT_SCRIPT, single_threaded=False)
    yield create_timing_record("The imports alone", seconds, megabytes=megabytes)


def _compare_class_counts(context: ExperimentContext, directory: Path) -> TimingRecords:
    """Time `label` on the same texts with 77 classes and with 4."""
    timed_table = TimedTable(context, "banking77", directory)
    seconds = timed_table.measure_command(None)[0]
    class_names = np.unique(timed_table.table["target"])
    timed_table.table["target"] = timed_table.table["target"].map(
        {name: class_names[index % 4] for index, name in enumerate(class_names)}
    )
    yield create_timing_record(
        "`banking77`, 77 classes", seconds, "merged into 4", timed_table.measure_command(None)[0]
    )


def _compare_with_setfit(context: ExperimentContext, directory: Path) -> TimingRecords:
    for name in SETFIT_DATASETS:
        yield TimedTable(context, name, directory).compare_with("SetFit", _SETFIT_SCRIPT)


def measure_speed(context: ExperimentContext) -> None:
    """Run the stage that times `label` against the embedding script, and by class count."""
    with tempfile.TemporaryDirectory() as directory:
        records = [
            *_compare_with_embedding_script(context, Path(directory)),
            *_compare_class_counts(context, Path(directory)),
        ]
    save_result(context.results_directory, "text-speed", pd.DataFrame(records))


def measure_setfit(context: ExperimentContext) -> None:
    """Run the stage that times `label` against SetFit, which needs `pip install setfit`."""
    with tempfile.TemporaryDirectory() as directory:
        save_result(
            context.results_directory,
            "text-setfit",
            pd.DataFrame(_compare_with_setfit(context, Path(directory))),
        )
