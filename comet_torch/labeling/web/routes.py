"""The review page's HTTP endpoints. Each returns one part of the page, or makes one edit."""

from contextlib import ExitStack
from io import BytesIO
from typing import Any

from flask import Blueprint, Response, g, jsonify, request, send_file

from comet_torch.labeling.class_list_parser import parse_class_list
from comet_torch.labeling.report.rendering import render_report
from comet_torch.labeling.search import RowFilter, RowFinder
from comet_torch.labeling.session import ConcurrentModificationError, LabelingSession
from comet_torch.labeling.web import views
from comet_torch.labeling.web.export import Exporter, parse_percentage
from comet_torch.labeling.web.views import Json, build_question_state, render_template
from comet_torch.preprocessing.codebook import parse_codebook_entry


def create_blueprint(session: LabelingSession, exporter: Exporter) -> Blueprint:
    """Return all endpoints. All but those of `exporter` hold the session's row lock."""
    blueprint, locked_blueprint = Blueprint("page", __name__), Blueprint("rows", __name__)

    @locked_blueprint.before_request
    def lock_rows() -> None:
        g.setdefault("row_lock", ExitStack()).enter_context(session.lock_rows())

    @locked_blueprint.teardown_request
    def unlock_rows(_: BaseException | None) -> None:
        g.pop("row_lock", ExitStack()).close()

    @locked_blueprint.errorhandler(ConcurrentModificationError)
    def handle_conflict(error: ConcurrentModificationError) -> tuple[Json, int]:
        return build_question_state(session) | {"error": str(error)}, 409

    _add_view_routes(locked_blueprint, session)
    _add_edit_routes(locked_blueprint, session)
    blueprint.register_blueprint(locked_blueprint)
    _add_export_routes(blueprint, session, exporter)
    return blueprint


def _add_view_routes(blueprint: Blueprint, session: LabelingSession) -> None:
    """Add the GET endpoints, which return the page and its parts."""
    finder = RowFinder(session)

    @blueprint.get("/")
    def get_page() -> str:
        return render_template("page.html", session)

    @blueprint.get("/style.css")
    def get_stylesheet() -> Response:
        return Response(render_template("style.css", session), mimetype="text/css")

    @blueprint.get("/row")
    def get_row() -> Json:
        row_id = request.args.get("row", type=int)
        return build_question_state(session, None if row_id is None else session.find_row(row_id))

    @blueprint.get("/prediction")
    def get_prediction() -> Json:
        row_index = session.find_row(int(request.args["row"]))
        return build_question_state(session, row_index, include_prediction=True)

    @blueprint.get("/progress")
    def get_progress() -> Json:
        version, is_list_visible = request.args.get("version"), "lists" in request.args
        return views.build_progress_state(session, version, is_list_visible)

    @blueprint.get("/rows")
    def get_rows() -> Json:
        args, page_index = request.args, max(0, int(request.args["page"]))
        filters = RowFilter(args["rowFilter"]), args["className"], args["query"]
        return views.build_row_list(session, finder, *filters, page_index)

    @blueprint.get("/clusters")
    def get_clusters() -> Json:
        return views.build_cluster_list(session, finder)

    @blueprint.get("/classes")
    def get_classes() -> Json:
        return views.build_class_list(session, finder)


def _add_edit_routes(blueprint: Blueprint, session: LabelingSession) -> None:
    """Add the POST endpoints that edit labels or classes. Each returns the next question."""

    @blueprint.post("/annotation")
    def annotate_row() -> Json:
        labels = (_get_field(name, str | None) for name in ("label", "previousLabel"))
        session.annotate_row(session.find_row(_get_field("row", int)), *labels)
        return build_question_state(session)

    @blueprint.post("/annotations")
    def annotate_rows() -> Json:
        labels = _parse_row_labels("labels", session)
        session.annotate_rows(labels, _parse_row_labels("previousLabels", session))
        return build_question_state(session)

    @blueprint.post("/undo")
    def undo_edit() -> Json:
        description = session.undo(_get_field("id", int))
        return build_question_state(session) | {"notice": f"Undone: {description}."}

    @blueprint.post("/classes/<any(add, edit, merge, remove):action>")
    def edit_classes(action: str) -> Json:
        if action == "add":
            session.add_classes(parse_class_list(_get_field("text")))
        elif action == "edit":
            entry = parse_codebook_entry(*map(_get_field, ("newName", "description", "keywords")))
            session.edit_class(_get_field("name"), entry)
        elif action == "merge":
            session.merge_class(_get_field("name"), _get_field("targetName"))
        else:
            session.remove_class(_get_field("name"))
        return build_question_state(session)


def _add_export_routes(blueprint: Blueprint, session: LabelingSession, exporter: Exporter) -> None:
    """Add the endpoints of the Finish view."""

    @blueprint.post("/preview")
    def preview_output() -> Json:
        min_accuracy = parse_percentage(_get_field("accuracy"))
        preview = exporter.executor.run_job(lambda: exporter.build_preview(min_accuracy))
        return {"html": render_template("preview.html", session, preview=preview)}

    @blueprint.post("/write")
    def write_output() -> Json:
        min_accuracy = parse_percentage(_get_field("accuracy"))
        summary = exporter.executor.run_job(lambda: exporter.write_output(min_accuracy))
        return {"html": render_template("written.html", session, summary=summary)}

    @blueprint.get("/download/output")
    def download_output() -> Response:
        return send_file(exporter.get_output_path(), "application/octet-stream", as_attachment=True)

    @blueprint.get("/download/report")
    def download_report() -> Response:
        # This renders the report on the last output, whether or not one was written with it.
        html = exporter.executor.run_job(lambda: render_report(*exporter.get_last_export()))
        content, name = BytesIO(html.encode()), f"{exporter.get_output_path().stem}.html"
        return send_file(content, "text/html", as_attachment=True, download_name=name)

    @blueprint.post("/stop")
    def stop_server() -> Response:
        response = jsonify({})
        response.call_on_close(exporter.executor.stop)
        return response


def _get_field(name: str, expected_type: Any = str) -> Any:
    """Return the field `name` of the request's JSON body. A missing field is None."""
    body = request.get_json()
    if not isinstance(body, dict) or not isinstance(body.get(name), expected_type):
        raise ValueError(f"The request's field {name!r} is missing or has the wrong type.")
    return body.get(name)


def _parse_row_labels(name: str, session: LabelingSession) -> dict[int, str]:
    """Return the labels by row index, from the compact [label, row ids] pairs in a field."""
    labels: dict[int, str] = {}
    for pair in _get_field(name, list):
        match pair:
            case [str(label), list(row_ids)] if all(isinstance(row_id, int) for row_id in row_ids):
                labels |= dict.fromkeys(map(session.find_row, row_ids), label)
            case _:
                raise ValueError(f"The request's field {name!r} must hold [label, row ids] pairs.")
    return labels
