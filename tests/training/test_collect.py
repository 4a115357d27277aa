"""Tests of collecting shards."""

import shutil

import pytest

from comet_torch.cli.main import main
from comet_torch.cotraining.rankers.loading import get_shipped_ranker_path
from comet_torch.training.shards import find_shards
from tests.samples import make_table


def run_collect(tables, output, *options):
    fixed_options = "--preset paper --seeds 1 --labels 20 40 --rounds 2 --jobs 1"
    return main(
        [
            "collect",
            "--folder",
            str(tables),
            "-o",
            str(output),
            *fixed_options.split(),
            *map(str, options),
        ]
    )


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_collect_second_call_writes_only_missing_shards(small_tables, tmp_path, capsys):
    assert run_collect(small_tables, tmp_path) == 0
    expected = read_files(tmp_path)
    (tmp_path / min(expected)).unlink()
    assert run_collect(small_tables, tmp_path) == 0
    assert "Wrote 1 shards" in capsys.readouterr().out
    assert len(expected) == 4
    assert read_files(tmp_path) == expected


def test_collect_synthetic_tables_records_one_run_each_and_extends(tmp_path, capsys):
    for n_tables in (2, 3):
        options = f"--synthetic {n_tables} --preset paper --rounds 2 --jobs 1".split()
        assert main(["collect", "-o", str(tmp_path), *options]) == 0
    assert "Wrote 1 shards" in capsys.readouterr().out
    shards = find_shards([tmp_path])
    assert [shard.info["n_labels"] for shard in shards] == [30, 60, 100]
    assert len({shard.load().gains.tobytes() for shard in shards}) == 3


@pytest.mark.slow
def test_collect_two_workers_writes_same_bytes_as_one(small_tables, tmp_path):
    for n_jobs in (1, 2):
        run_collect(small_tables, tmp_path / str(n_jobs), "--jobs", n_jobs)
    assert read_files(tmp_path / "1") == read_files(tmp_path / "2") != {}


def test_collect_invalid_datasets_reports_them_and_continues(small_tables, tmp_path, capsys):
    directory = shutil.copytree(small_tables, tmp_path / "tables")
    X, y_true = make_table()
    (directory / "broken.parquet").write_text("no table")
    X.to_csv(directory / "no-target.csv", index=False)
    (X * 0).assign(target=y_true).to_parquet(directory / "constant.parquet")
    X.assign(target=y_true).to_csv(directory / "european.csv", sep=";", decimal=",", index=False)
    assert run_collect(directory, tmp_path / "shards", "--labels", 20) == 0
    stderr = capsys.readouterr().err
    assert all(f"Skipped {name}" in stderr for name in ("broken", "no-target", "constant"))
    assert {shard.family for shard in find_shards([tmp_path / "shards"])} == {*"ab", "european"}


@pytest.mark.parametrize("ranker", ["confidence", "random", "rule", "forest", "neural"])
def test_collect_any_ranker_records_kept_candidates(ranker, small_tables, tmp_path):
    assert (
        run_collect(small_tables, tmp_path, "--ranker", ranker, "--keep", 40, "--labels", 20) == 0
    )
    rounds = find_shards([tmp_path])[0].load()
    assert rounds.gains.shape == (2, 40)
    assert rounds.gains.std(axis=1).min() > 0
    assert (rounds.reference_mask.sum(axis=1) == 20).all()


def test_collect_trained_ranker_passes_its_families_to_shards(small_tables, tmp_path):
    run_collect(
        small_tables,
        tmp_path,
        "--ranker",
        get_shipped_ranker_path("forest", "paper"),
        "--labels",
        20,
    )
    assert "mushroom" in find_shards([tmp_path])[0].families
    with pytest.raises(ValueError, match="No usable shards"):
        find_shards([tmp_path], exclude_families=["mushroom"])


def test_collect_truncated_shard_rewrites_it(tmp_path):
    command = f"collect --synthetic 1 --preset paper --rounds 2 --jobs 1 -o {tmp_path}".split()
    assert main(command) == 0
    [path] = tmp_path.iterdir()
    expected = path.read_bytes()
    path.write_bytes(expected[:-100])
    assert main(command) == 0
    assert path.read_bytes() == expected


def test_collect_changed_table_or_code_rewrites_shards(small_tables, tmp_path, capsys, monkeypatch):
    directory = shutil.copytree(small_tables, tmp_path / "tables")
    run_collect(directory, tmp_path / "shards", "--labels", 20)
    X, y_true = make_table(seed=9)
    X.assign(target=y_true).to_parquet(min(directory.glob("*.parquet")))
    run_collect(directory, tmp_path / "shards", "--labels", 20)
    monkeypatch.setattr("comet_torch.training.collect.hash_package", lambda: "edited")
    run_collect(directory, tmp_path / "shards", "--labels", 20)
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines()] == ["2", "1", "2"]
    assert len(find_shards([tmp_path / "shards"])) == 2
