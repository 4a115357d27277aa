"""The page under other loopback names and ports, and with large requests."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from comet_torch import Labeler
from comet_torch.labeling.background import BackgroundTrainer
from tests.labeling.web.browser_utils import X, find_free_port, press_keys, wait_until_idle
from tests.texts import CLASS_NAMES

pytestmark = pytest.mark.slow


@contextmanager
def forward_port(target_port):
    """Yield a loopback port that relays to `target_port`, as `ssh -L` does."""

    def relay_connection(client, *_):
        with socket.create_connection(("127.0.0.1", target_port)) as target, suppress(OSError):
            peers = {client: target, target: client}
            while True:
                source = select.select(list(peers), [], [])[0][0]
                if not (data := source.recv(65_536)):
                    return
                peers[source].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), relay_connection) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def test_page_on_localhost_or_forwarded_port_saves_labels_and_needs_the_secret(open_page):
    session, page = open_page()
    address = urlsplit(page.url)
    with forward_port(address.port) as port:
        for host in [f"localhost:{address.port}", f"127.0.0.1:{port}", f"localhost:{port}"]:
            assert page.goto(f"http://{host}/wrong-secret/").status == 403
            assert page.goto(f"http://{host}{address.path}").status == 200
            wait_until_idle(page)
            press_keys(page, "1")
        assert len(session.labels) == 3

        url = f"http://127.0.0.1:{port}{address.path}row"
        for headers, expected in [
            ({"Origin": f"http://{address.netloc}"}, "The origin must be"),
            ({"Origin": f"http://localhost:{port}"}, "The origin must be"),
            ({"Host": f"localhost.example.test:{port}"}, "The host must be"),
        ]:
            response = page.request.get(url, headers=headers)
            assert response.status == 403 and expected in response.json()["error"]


def test_show_with_port_after_show_serves_on_that_port(browser, monkeypatch):
    monkeypatch.setattr(BackgroundTrainer, "_run_loop", lambda self: None)
    with (
        Labeler(X, "topic", codebook=CLASS_NAMES, embeddings=None) as labeler,
        browser.new_page() as page,
    ):
        first_server, port = labeler.show(), find_free_port()
        second_server = labeler.show(port=port)
        assert urlsplit(second_server.address).port == port
        assert labeler.show(port=port) is labeler.show() is second_server
        with (
            socket.create_server(("127.0.0.1", 0)) as busy_listener,
            pytest.raises(OSError, match=r"pass another port$"),
        ):
            labeler.show(port=busy_listener.getsockname()[1])
        for server in (first_server, second_server):
            page.goto(server.address)
            wait_until_idle(page)
            press_keys(page, "1")
        expect(page.locator("#count")).to_have_text("2")


def test_pasted_codebook_of_19_kb_adds_every_class(open_page):
    session, page = open_page(codebook=None)
    text = "\n".join(f"topic {number}: {'a long description ' * 13}" for number in range(77))
    assert len(text) > 19_000
    page.locator("#class-lines").fill(text)
    press_keys(page, "Control+Enter")
    assert len(session.classes.entries) == 77
