"""Serve the review page on the loopback address, in the foreground or from a thread."""

import logging
import socket
import sys
import threading
import time
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from flask import Flask
from waitress import create_server, wasyncore

from comet_torch.labeling.report.summary import Summary
from comet_torch.labeling.session import LabelingSession
from comet_torch.labeling.web.app import MAX_REQUEST_BYTES, AccessTokens, create_app
from comet_torch.labeling.web.export import Exporter

_HOST = "127.0.0.1"
_SHUTDOWN_DELAY_SECONDS = 0.3  # This lets the last response reach the browser.
_IFRAME_HEIGHT_PIXELS = 640
_N_THREADS = 12  # Some requests wait for a fit, and an annotation must not wait behind those.
# During a refit, a request needs the interpreter lock dozens of times, at 5 ms each by default.
_SWITCH_INTERVAL_SECONDS = 0.0005


def serve_review_page(
    session: LabelingSession, port: int, open_browser: bool, on_ready: Callable[[str], None]
) -> Summary | None:
    """Serve the page until it is stopped, and return the summary of the last output that it wrote.

    `port=0` selects any free port. `on_ready` receives the page's URL, which contains the secret.
    """
    tokens, exporter = AccessTokens(), Exporter(session)
    app = create_app(session, tokens, exporter)
    with _bind_socket(port, "--port") as listener, _tune_process(), _run_server(app, listener):
        origin = f"http://{_HOST}:{listener.getsockname()[1]}"
        on_ready(f"{origin}/{tokens.secret}/")
        if open_browser:  # It needs a thread, because a terminal browser would block.
            url = f"{origin}/{tokens.ticket}"
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        exporter.executor.run_until_stopped()
    return exporter.terminal_summary


class BackgroundServer:
    """Serves the review page from a thread, until it is closed or the user stops it on the page.

    A notebook displays it as the page itself.

    Attributes
    ----------
    address : str
        The page's URL, which contains its secret.
    port : int
        The port that the server listens on.
    """

    def __init__(self, session: LabelingSession, port: int) -> None:
        tokens, exporter, listener = AccessTokens(), Exporter(session), _bind_socket(port, "port")
        app = create_app(session, tokens, exporter, allow_frames=True)
        self.port: int = listener.getsockname()[1]
        self.address = f"http://{_HOST}:{self.port}/{tokens.secret}/"

        def serve_requests() -> None:
            with listener, _run_server(app, listener):
                exporter.executor.run_until_stopped()

        self._executor = exporter.executor
        self._thread = threading.Thread(target=serve_requests, daemon=True)
        self._thread.start()

    @property
    def is_open(self) -> bool:
        """Whether the server is still running."""
        return self._thread.is_alive()

    def close(self) -> None:
        """Stop the server, and wait until it has stopped."""
        self._executor.stop()
        self._thread.join()

    def __repr__(self) -> str:
        return f"The review page is at {self.address}"

    def _repr_html_(self) -> str:
        """Return the HTML that a notebook displays."""
        return (
            f'<iframe src="{self.address}" title="The review page" width="100%" '
            f'height="{_IFRAME_HEIGHT_PIXELS}" style="border: 0"></iframe>'
            f'<a href="{self.address}" target="_blank" rel="noreferrer">Open it in a tab</a>'
        )


def _bind_socket(port: int, parameter_name: str) -> socket.socket:
    """Return a socket that listens on `port`, or raise an OSError that names `parameter_name`.

    Waitress would bind with SO_REUSEADDR, which on Windows takes over a port that is in use.
    """
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        message = f"cannot use port {port}: {error.strerror}; pass another {parameter_name}"
        raise OSError(message) from error


@contextmanager
def _tune_process() -> Iterator[None]:
    """Shorten the thread switch interval and silence waitress's queue warnings in the block."""
    logger = logging.getLogger("waitress.queue")
    switch_interval, log_level = sys.getswitchinterval(), logger.level
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        # Python truncates the interval to whole microseconds, so a rounding error could lose one.
        sys.setswitchinterval(switch_interval + 0.5e-6)
        logger.setLevel(log_level)


@contextmanager
def _run_server(app: Flask, listener: socket.socket) -> Iterator[None]:
    """Handle requests in other threads. No thread and no connection outlives the block."""
    channels: dict[int, Any] = {}
    # This is above the application's limit, whose error response the page can display.
    max_bytes = 4 * MAX_REQUEST_BYTES
    server = create_server(
        app, channels, sockets=[listener], threads=_N_THREADS, max_request_body_size=max_bytes
    )
    loop_thread = threading.Thread(target=server.run, daemon=True)
    loop_thread.start()
    try:
        yield
        time.sleep(_SHUTDOWN_DELAY_SECONDS)
    finally:
        server.task_dispatcher.shutdown()
        # The loop must close the sockets that it polls, and it ends when it has none.
        server.trigger.pull_trigger(lambda: wasyncore.close_all(channels))
        loop_thread.join()
