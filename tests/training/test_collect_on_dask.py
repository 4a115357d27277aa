"""Tests of `collect` on a real Dask scheduler with worker processes, all on 127.0.0.1."""

import socket
import subprocess
import sys
import threading
import time

import pytest
from dask.distributed import LocalCluster

from comet_torch.cli.main import main

WORKER_OPTIONS = (
    "--host 127.0.0.1 --dashboard-address 127.0.0.1:0 --no-dashboard --no-nanny --nthreads 1"
)


def run_collect(tables, output, *options):
    fixed_options = "--preset paper --ranker neural --seeds 1 2 3 --labels 20 40 --rounds 2"
    return main(
        ["collect", "--folder", str(tables), "-o", str(output), *fixed_options.split(), *options]
    )


@pytest.fixture
def cluster(tmp_path):
    settings = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, **settings) as local, local.get_client() as client:
        command = [
            sys.executable,
            "-m",
            "dask",
            "worker",
            local.scheduler_address,
            *WORKER_OPTIONS.split(),
        ]
        workers = [subprocess.Popen(command, cwd=tmp_path) for _ in range(2)]
        try:
            client.wait_for_workers(2, timeout=60)
            yield local.scheduler_address, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


@pytest.mark.slow
def test_collect_worker_killed_writes_same_shards_as_local_run(cluster, small_tables, tmp_path):
    address, workers = cluster
    remote, shard_counts_at_kill = tmp_path / "remote", []

    def kill_worker_midway():
        deadline = time.monotonic() + 60
        while len(list(remote.glob("*.shard"))) < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
        workers[0].kill()
        shard_counts_at_kill.append(len(list(remote.glob("*.shard"))))

    threading.Thread(target=kill_worker_midway, daemon=True).start()
    assert run_collect(small_tables, remote, "--scheduler", address) == 0
    assert run_collect(small_tables, tmp_path / "local", "--jobs", "1") == 0
    remote_files, local_files = (
        {path.name: path.read_bytes() for path in directory.iterdir()}
        for directory in (remote, tmp_path / "local")
    )
    assert 0 < shard_counts_at_kill[0] < len(local_files) == 12
    assert remote_files == local_files


def test_collect_unreachable_scheduler_prints_address(small_tables, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("comet_torch.utils.parallel._SCHEDULER_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed_port.getsockname()[1]}"
        assert run_collect(small_tables, tmp_path, "--scheduler", address) == 1
    assert f"No Dask scheduler answers at {address}" in capsys.readouterr().err
