"""The server's startup and shutdown, with a fake application."""

import http.client
import logging
import socket
import sys
import threading
from contextlib import closing, nullcontext
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from flask import Flask

from comet_torch.labeling.web import server
from comet_torch.labeling.web.export import MainThreadExecutor


@pytest.fixture(autouse=True)
def fake_app(monkeypatch):
    def create_fake_app(_, tokens, exporter):
        app = Flask(__name__)
        app.get("/")(lambda: "finished")
        return app

    monkeypatch.setattr(MainThreadExecutor, "run_until_stopped", lambda self: None)
    monkeypatch.setattr(server, "create_app", create_fake_app)
    monkeypatch.setattr(server, "_SHUTDOWN_DELAY_SECONDS", 0)


def raise_interrupt(address):
    raise KeyboardInterrupt


@pytest.fixture
def get_process_settings():
    logger, interval = logging.getLogger("waitress.queue"), sys.getswitchinterval()
    logger.setLevel(logging.INFO)
    sys.setswitchinterval(0.0001005)  # Read back and set again, this value loses a microsecond.
    yield lambda: (logger.level, sys.getswitchinterval())
    logger.setLevel(logging.NOTSET)
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_server_after_stop_leaves_no_thread_socket_or_setting(is_interrupted, get_process_settings):
    settings, threads, connections = get_process_settings(), set(threading.enumerate()), []

    def send_request(address):
        connection = http.client.HTTPConnection(urlsplit(address).netloc, timeout=10)
        connections.append(connection)
        connection.request("GET", "/")
        assert connection.getresponse().read() == b"finished"
        if is_interrupted:
            raise_interrupt(address)

    with pytest.raises(KeyboardInterrupt) if is_interrupted else nullcontext():
        server.serve_review_page(None, 0, False, send_request)
    with closing(connections[0]) as connection:
        assert get_process_settings() == settings
        assert connection.sock.recv(1) == b""
    socket.create_server((connection.host, connection.port)).close()
    for thread in set(threading.enumerate()) - threads:
        thread.join(5)
        assert not thread.is_alive()


def test_server_on_busy_port_raises_and_restores_settings(get_process_settings):
    settings = get_process_settings()
    with socket.create_server(("127.0.0.1", 0)) as busy_listener:
        port = busy_listener.getsockname()[1]
        with pytest.raises(OSError, match=f"cannot use port {port}: .* pass another --port"):
            server.serve_review_page(None, port, False, raise_interrupt)
    assert get_process_settings() == settings


def test_server_on_windows_binds_without_so_reuseaddr(monkeypatch):
    reuse_flags, bind = [], socket.socket.bind

    def record_and_bind(self, address):
        reuse_flags.append(self.getsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR))
        bind(self, address)

    monkeypatch.setattr(socket, "os", SimpleNamespace(name="nt"))
    monkeypatch.setattr(socket.socket, "bind", record_and_bind)
    with pytest.raises(KeyboardInterrupt):
        server.serve_review_page(None, 0, False, raise_interrupt)
    assert set(reuse_flags) == {0}
