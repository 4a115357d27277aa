"""The study never evaluates a ranker on a family that it was trained on, and it resumes."""

from dataclasses import replace

import pandas as pd
import pytest

from comet_torch import load_ranker
from comet_torch.training.datasets import Folder, load_suite
from experiments import study
from experiments.harness import RESULTS_DIRECTORY, ExperimentContext
from experiments.publish.figures import draw_figures
from experiments.publish.results import FAMILIES, read_results
from experiments.publish.study_tables import create_study_tables
from experiments.rankers import (
    PUBLISHED_COLLECTION,
    RANKER_SPECS,
    REAL_DATA_RANKERS,
    SYNTHETIC_DATA_RANKERS,
    HeldOutRankers,
    assign_family_folds,
    collect_shards,
)
from tests.samples import write_tables


def test_committed_rankers_on_every_dataset_exclude_its_family():
    records = read_results(RESULTS_DIRECTORY, "study-rankers").query("method != 'change'")
    assert len(records) == (len(REAL_DATA_RANKERS) + len(SYNTHETIC_DATA_RANKERS) + 1) * len(
        load_suite("study")
    )
    for record in records.itertuples():
        training_families = record.trained_on.split()
        assert len(training_families) >= 40
        assert FAMILIES[record.dataset] not in training_families


def test_committed_network_fingerprint_equals_the_shipped_checkpoint():
    records = read_results(RESULTS_DIRECTORY, "study-rankers").query("method == 'paper/neural'")
    assert set(records["fingerprint"]) == {load_ranker("neural", "paper").compute_fingerprint()}


def test_held_out_rankers_with_shards_collected_by_a_trained_ranker_leak_no_family(
    tables, tmp_path
):
    context = ExperimentContext(Folder(tables), tmp_path, tmp_path, quick=True, n_jobs=1)
    datasets = Folder(tables).datasets()
    rule_shards = collect_shards(context, datasets, "clean", PUBLISHED_COLLECTION)
    folds = assign_family_folds(datasets)
    first = HeldOutRankers(context, "first", RANKER_SPECS["neural"], rule_shards, folds)
    # The collecting ranker was trained on b, c and d, so its shard of a depends on each of them.
    ranker_collection = replace(PUBLISHED_COLLECTION, ranker=str(first.paths["a"]))
    ranker_shards = collect_shards(context, datasets[:1], "steered", ranker_collection)
    assert ranker_shards[0].families == set("abcd")

    second = HeldOutRankers(
        context, "second", RANKER_SPECS["neural"], rule_shards + ranker_shards, folds
    )
    for dataset in datasets:
        assert set(second(dataset).provenance.families) == set("abcd") - {dataset.family}
        assert second(dataset).network.skip.weight.equal(first(dataset).network.skip.weight)
    second.paths["b"] = second.paths["a"]
    with pytest.raises(ValueError, match="has seen the family b"):
        second(datasets[1])


@pytest.mark.slow
def test_study_in_quick_mode_creates_every_table_and_figure_and_resumes(tmp_path):
    context = ExperimentContext(
        Folder(tmp_path), tmp_path / "work", tmp_path / "results", quick=True, n_jobs=1
    )
    write_tables(tmp_path, [dataset.name for dataset in context.load_suite("all")])
    for name in ("main", "peers", "labels", "rankers"):
        assert study.is_stale(name, context.results_directory)
        study.run_stage(name, context)
        assert not study.is_stale(name, context.results_directory)
    assert "nan" not in "".join(create_study_tables(context.results_directory).values())
    draw_figures(context.results_directory, context.results_directory)
    assert len(list(context.results_directory.glob("*.png"))) == 4

    expected = pd.read_csv(context.results_directory / "study.csv.gz")
    deleted_path, *kept_paths = sorted(context.work_directory.glob("*/stages/study/*"))
    deleted_path.unlink()
    modification_times = [path.stat().st_mtime_ns for path in kept_paths]
    study.run_stage("main", context)
    assert [path.stat().st_mtime_ns for path in kept_paths] == modification_times
    assert pd.read_csv(context.results_directory / "study.csv.gz").equals(expected)
