"""Tests of the OpenML source, against a fake server on 127.0.0.1."""

import hashlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from comet_torch.cli.main import main
from comet_torch.training.shards import find_shards
from tests.samples import make_table

X, Y_TRUE = make_table(200)
ARFF = "\n".join(
    [
        "@relation t",
        *(f"@attribute {name} numeric" for name in X),
        "@attribute y {0,1}",
        "@data",
        X.assign(y=Y_TRUE).to_csv(index=False, header=False),
    ]
).encode()
DESCRIPTION = """<oml:data_set_description xmlns:oml="http://openml.org/openml">
<oml:id>{id}</oml:id><oml:name>t</oml:name><oml:version>1</oml:version>
<oml:description>A test table</oml:description><oml:format>{format}</oml:format>
<oml:url>http://127.0.0.1:{port}/{file}</oml:url><oml:md5_checksum>{md5}</oml:md5_checksum>
<oml:default_target_attribute>y</oml:default_target_attribute></oml:data_set_description>"""
UNKNOWN_DATASET_RESPONSE = b"""<oml:error xmlns:oml="http://openml.org/openml"><oml:code>111</oml:code>
<oml:message>Unknown dataset</oml:message></oml:error>"""


SPARSE_ARFF = (
    ARFF[: ARFF.index(b"@data") + 6]
    + "\n".join(
        f"{{0 {row[0]}, 1 {row[1]}{', 8 1' * label}}}"
        for row, label in zip(X.to_numpy(), Y_TRUE, strict=True)
    ).encode()
)
FILENAMES_BY_ID = {
    "900001": "t.arff",
    "900003": "sparse.arff",
    "900004": "stalled",
    "900005": "down",
}


class FakeOpenMLHandler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        name = self.path.partition("?")[0].rpartition("/")[2]
        status, body = 200, {"t.arff": ARFF, "sparse.arff": SPARSE_ARFF}.get(name)
        if name in FILENAMES_BY_ID:
            is_sparse = name == "900003"
            body = DESCRIPTION.format(
                id=name,
                format="Sparse_ARFF" if is_sparse else "ARFF",
                port=self.server.server_port,
                file=FILENAMES_BY_ID[name],
                md5=hashlib.md5(SPARSE_ARFF if is_sparse else ARFF).hexdigest(),
            ).encode()
        elif name == "stalled":
            return self.rfile.read(1)  # Returns when the client closes the connection.
        elif name in ("down", "900006"):
            status, body = 503, b"<html><body>Service<br>unavailable</body></html>"
        self.send_response(status if body else 412)
        self.end_headers()
        self.wfile.write(body or UNKNOWN_DATASET_RESPONSE)


@pytest.fixture
def set_openml_port(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("OPENML_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    import openml

    openml.config.set_root_cache_directory(tmp_path / "cache")
    return lambda port: monkeypatch.setattr(
        openml.config, "server", f"http://127.0.0.1:{port}/api/v1/xml"
    )


def run_collect(output, *ids):
    fixed_options = "--preset paper --seeds 1 --labels 20 --rounds 2 --jobs 1"
    return main(["collect", "-o", str(output), *fixed_options.split(), "--openml", *ids])


def test_collect_openml_id_downloads_then_reads_cache(set_openml_port, tmp_path, capsys):
    with ThreadingHTTPServer(("127.0.0.1", 0), FakeOpenMLHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        set_openml_port(server.server_port)
        status = run_collect(tmp_path / "online", "900002", "900001")
        server.shutdown()
    assert status == 0
    assert "Unknown dataset" in capsys.readouterr().err
    assert run_collect(tmp_path / "cached", "900001") == 0
    [online], [cached] = (find_shards([tmp_path / name]) for name in ("online", "cached"))
    assert online.info == cached.info


def test_collect_failed_download_or_outage_prints_one_line_each(
    set_openml_port, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("comet_torch.training.datasets._DOWNLOAD_TIMEOUT_SECONDS", 0.3)
    with ThreadingHTTPServer(("127.0.0.1", 0), FakeOpenMLHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        set_openml_port(server.server_port)
        statuses = (
            run_collect(tmp_path, "900004", "900005", "900003"),
            run_collect(tmp_path, "900006"),
        )
        server.shutdown()
    lines = capsys.readouterr().err.splitlines()
    assert statuses == (0, 1) and len(lines) == 3
    assert all("--folder" in line and "<" not in line for line in lines)
    assert [shard.info["dataset"] for shard in find_shards([tmp_path])] == ["openml-900003"]


def test_collect_offline_suggests_folder_option(set_openml_port, tmp_path, capsys):
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        set_openml_port(closed_port.getsockname()[1])
        assert run_collect(tmp_path, "900001") == 1
    assert "--folder" in capsys.readouterr().err


class StalledParquetHandler(FakeOpenMLHandler):
    """Offers a Parquet file whose download stalls at `server.stall_phase`."""

    def do_HEAD(self):
        self.send_response(200)
        self.send_header("Content-Length", "1000")
        self.send_header("ETag", '"0"')
        self.send_header("Last-Modified", "Mon, 01 Jan 2024 00:00:00 GMT")
        self.end_headers()

    def do_GET(self):
        if self.path.endswith("/data/900001"):
            port = self.server.server_port
            url = f"<oml:parquet_url>http://127.0.0.1:{port}/bucket/t.pq</oml:parquet_url>"
            description = DESCRIPTION.replace("<oml:url>", f"{url}<oml:url>").format(
                id=900001, format="ARFF", port=port, file="stalled", md5="0"
            )
            self.send_body(description.encode())
        elif "location" in self.path:
            self.send_body(b"<LocationConstraint/>")
        else:
            if self.server.stall_phase == "body" and self.path.endswith(".pq"):
                self.do_HEAD()
            self.connection.settimeout(10)
            try:
                self.rfile.read(1)  # Returns when the client closes the connection.
            except TimeoutError:
                self.server.client_timed_out = False

    def send_body(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)


@pytest.mark.parametrize("stall_phase", ["headers", "body"])
def test_collect_stalled_parquet_download_times_out(
    stall_phase, set_openml_port, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("comet_torch.training.datasets._DOWNLOAD_TIMEOUT_SECONDS", 0.3)
    with ThreadingHTTPServer(("127.0.0.1", 0), StalledParquetHandler) as server:
        server.stall_phase, server.client_timed_out = stall_phase, True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        set_openml_port(server.server_port)
        status = run_collect(tmp_path, "900001")
        server.shutdown()
    assert (status, server.client_timed_out) == (1, True)
    assert "stalled" in capsys.readouterr().err
