"""The Flask application: access control, security headers, static files and error responses."""

import hmac
import re
import secrets
from typing import Any

from flask import Flask, Response, abort, redirect, request, send_from_directory
from werkzeug.exceptions import HTTPException

from comet_torch.labeling.report.rendering import get_template_environment
from comet_torch.labeling.session import LabelingSession
from comet_torch.labeling.web.export import Exporter
from comet_torch.labeling.web.routes import create_blueprint

MAX_REQUEST_BYTES = 4 * 2**20  # 1,000 classes with a 4 kB description each.
# Windows reads MIME types from its registry, where .js can be plain text, which no browser runs.
_MIME_TYPES = frozendict(js="text/javascript", css="text/css")
_ERROR_MESSAGES = frozendict(
    {
        403: "This address is no longer in use. Open the one that the command has printed last.",
        413: "The request is larger than 4 MB. Send it in smaller parts.",
    }
)
# Any port is allowed, since a forwarded port can differ from the one that the server listens on.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'"
)


class AccessTokens:
    """The `secret` that starts every URL path, and a one-time `ticket` that redirects to it.

    The browser is launched with the ticket, because other users can read a process's arguments.
    """

    def __init__(self) -> None:
        self.secret, self.ticket = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
        self.is_ticket_used = False


def create_app(
    session: LabelingSession, tokens: AccessTokens, exporter: Exporter, allow_frames: bool = False
) -> Flask:
    """Return the application that serves `session` to clients that know one of the `tokens`.

    `allow_frames` lets any page embed it, since a notebook can have any origin.
    """
    root, app = f"/{tokens.secret}", Flask(__name__, static_folder=None)
    app.register_blueprint(create_blueprint(session, exporter), url_prefix=root)
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    policy = _CONTENT_SECURITY_POLICY + ("" if allow_frames else "; frame-ancestors 'none'")

    @app.before_request
    def check_access() -> Any:
        # Through DNS rebinding, another host name would let that name's pages read this one.
        host, token = request.headers.get("Host", "").lower(), request.path.split("/")[1].encode()
        if not _LOOPBACK_HOST.fullmatch(host):
            return _build_error(f"The host must be 127.0.0.1 or localhost, got {host!r}.", 403)
        if (origin := request.headers.get("Origin", f"http://{host}")) != f"http://{host}":
            return _build_error(f"The origin must be 'http://{host}', got {origin!r}.", 403)
        if not tokens.is_ticket_used and hmac.compare_digest(token, tokens.ticket.encode()):
            tokens.is_ticket_used = True
            return redirect(f"{root}/")
        if not hmac.compare_digest(token, tokens.secret.encode()):
            abort(403)

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers["Content-Security-Policy"] = policy
        response.headers["Referrer-Policy"] = "same-origin"
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers["Cache-Control"] = "no-store"
        return response

    @app.get(f"{root}/static/<name>")
    def send_static_file(name: str) -> Response:
        mime_type = _MIME_TYPES.get(name.rpartition(".")[2])
        return send_from_directory("static", name, mimetype=mime_type)

    @app.errorhandler(ValueError)
    @app.errorhandler(OSError)
    def handle_invalid_request(error: Exception) -> Any:
        return _build_error(str(error), 400)

    @app.errorhandler(HTTPException)
    def handle_http_error(error: HTTPException) -> Any:
        status, default = error.code or 500, f"{error.name}. Your answers so far are saved."
        return _build_error(_ERROR_MESSAGES.get(status, default), status)

    return app


def _build_error(message: str, status: int) -> tuple[str | dict[str, str], int]:
    """Return an error response: HTML for a navigation, and JSON for the page's scripts."""
    if request.accept_mimetypes.best != "text/html":
        return {"error": message}, status
    template = get_template_environment("comet_torch.labeling.web").get_template("error.html")
    return template.render(message=message), status
