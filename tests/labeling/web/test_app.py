"""Access control, and the responses to invalid requests."""

import http.client
import json
import mimetypes
from functools import partial
from urllib.parse import urlsplit

from comet_torch.labeling.background import BackgroundTrainer
from comet_torch.labeling.web.app import MAX_REQUEST_BYTES, AccessTokens, create_app
from tests.labeling.web.browser_utils import X, serve_table


def create_app_without_session(monkeypatch):
    monkeypatch.setattr("comet_torch.labeling.web.routes.RowFinder", lambda session: None)
    client = create_app(None, tokens := AccessTokens(), None).test_client()
    return tokens, partial(client.get, base_url="http://127.0.0.1:8123")


def test_app_rejects_wrong_secret_host_origin_or_body_and_saves_nothing(tmp_path, monkeypatch):
    def get_status(path, body=None, **headers):
        connection = http.client.HTTPConnection(address.hostname, address.port)
        headers = {"Content-Type": "application/json"} | headers
        connection.request("POST" if body else "GET", path, body, headers)
        return connection.getresponse().status

    monkeypatch.setattr(BackgroundTrainer, "_run_loop", lambda self: None)
    X.to_csv(tmp_path / "t.csv", index=False)
    with serve_table(tmp_path / "t.csv") as (_, url):
        address, body = urlsplit(url), json.dumps({"row": 1, "label": "no"})
        assert address.hostname == "127.0.0.1" and get_status(address.path) == 200
        for path in ("/", "/row", address.path[:-2] + "/row", "/static/main.js", "/%C3%A9/"):
            assert get_status(path) == 403
        assert get_status("/annotation", body) == 403
        assert get_status(address.path, Host=f"example.test:{address.port}") == 403
        for origin in ("http://example.test", "null", "http://127.0.0.1:1"):
            assert get_status(f"{address.path}annotation", body, Origin=origin) == 403
        assert get_status(f"{address.path}annotation", body + " " * MAX_REQUEST_BYTES) == 413
        for invalid_body in ("[]", "{", body.replace("1", "9999"), body.replace('"no"', "3")):
            assert get_status(f"{address.path}annotation", invalid_body) == 400
        for rows in ("3", '[["a", [1, "2"]]]', '[["a", [1, -1]]]', "[]"):
            assert (
                get_status(
                    f"{address.path}annotations", f'{{"labels": {rows}, "previousLabels": []}}'
                )
                == 400
            )
        assert get_status(f"{address.path}download/output") == 400
        assert not (tmp_path / "t.csv.answers").exists()
        assert (
            get_status(f"{address.path}annotation", body, Origin=f"http://{address.netloc}") == 200
        )


def test_ticket_redirects_to_the_page_only_once(monkeypatch):
    tokens, send_get = create_app_without_session(monkeypatch)
    first, second = (send_get(f"/{tokens.ticket}") for _ in "12")
    assert (first.location, second.status_code) == (f"/{tokens.secret}/", 403)


def test_static_files_have_correct_mime_types_despite_system_defaults(monkeypatch):
    monkeypatch.setattr(mimetypes, "guess_type", lambda *_, **__: ("text/plain", None))
    tokens, send_get = create_app_without_session(monkeypatch)
    for name, expected_type in [("main.js", "text/javascript"), ("review.css", "text/css")]:
        with send_get(f"/{tokens.secret}/static/{name}") as response:
            assert response.mimetype == expected_type
