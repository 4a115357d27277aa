"""The docs' snippets run, and their tables match the committed results."""

import doctest
import re
import shlex
import shutil
from importlib import import_module
from itertools import chain

import nbformat
import pandas as pd
import pytest
from distributed import Client
from nbclient import NotebookClient

from comet_torch import load_model, load_ranker
from comet_torch.cli.main import main
from experiments.harness import ROOT
from experiments.publish.pages import render_pages
from tests.texts import TICKETS


def run_snippets(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs").mkdir()
    shutil.copy(ROOT / "docs" / "customers.csv", "docs")
    shutil.copytree(ROOT / "comet_torch" / "cli" / "demos", "comet_torch/cli/demos")
    monkeypatch.syspath_prepend(tmp_path)
    namespace = {}
    for language, code in re.findall(
        r"```(python|sh)\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S
    ):
        if module := re.match(r"# (\w+\.py)\n", code):
            (tmp_path / module[1]).write_text(code)
        elif language == "python":
            exec(code, namespace)
        for command in re.findall(r"^comet-torch (.*)", code, re.M):
            assert main(shlex.split(command)) == 0
    return namespace


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Left out as row ids")
def test_saved_model_snippets_label_directory_on_cluster(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The workers start here.
    with Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None):
        namespace = run_snippets("docs/saved-models.md", tmp_path, monkeypatch)
    labels = pd.read_parquet("labelled")["comet_label"]
    assert labels.tolist() == namespace["model"].predict(namespace["table"]).tolist()
    assert (pd.read_csv("docs/customers.predicted.csv")["comet_label"] == labels).mean() > 0.9


@pytest.mark.slow
def test_notebook_shows_assessment_and_saves_accurate_model(tmp_path):
    notebook = nbformat.read(ROOT / "docs" / "tickets.ipynb", 4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    html = "".join(data.get("text/html", "") for data in outputs)
    assert "<iframe" in html and "Accuracy:</b> expect" in html and "Share of all rows" in html
    correct_mask = load_model(tmp_path / "tickets.comet").predict(TICKETS) == TICKETS["topic"]
    assert correct_mask.mean() > 0.4  # Twice the chance rate. The tests have no pretrained encoder.


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Left out as row ids")
@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/label.md",
        "docs/text.md",
        "docs/usage.md",
        "docs/training.md",
        "docs/notebook.md",
        "docs/compare.md",
    ],
)
def test_snippets_run(page, tmp_path, monkeypatch):
    namespace = run_snippets(page, tmp_path, monkeypatch)
    if page == "docs/label.md":
        assert len(namespace["summary"].review_rows) == 20
    elif page == "docs/notebook.md":
        assert namespace["labelled"]["comet_label"].nunique() == 5
    elif page == "docs/compare.md":
        assert list(namespace["result"].by_table) == [
            "mine",
            "neural",
            "round 0",
            "random",
            "rule",
        ]
    elif page == "docs/text.md":
        assert namespace["model"].labels_["label"].nunique() == 5
    else:
        sources = {"given", "predicted"} | ({"co-training"} if page != "README.md" else set())
        assert set(namespace["model"].labels_["source"]) == sources


@pytest.mark.parametrize(
    "module",
    [
        "estimator.classifier",
        "estimator.model_selection",
        "cotraining.rankers.loading",
        "cotraining.candidate_scoring",
        "metrics.assessment",
        "metrics.intervals",
    ],
)
def test_docstring_examples_run(module):
    result = doctest.testmod(import_module(f"comet_torch.{module}"))
    assert result.failed == 0 < result.attempted


def test_metafeatures_page_defines_every_meta_feature():
    sections = (ROOT / "docs" / "metafeatures.md").read_text("utf-8").split("\n## `")
    defined = {section.split("`")[0]: re.findall(r"`(\w[\w.]*)`", section) for section in sections}
    for name in chain(*load_ranker().provenance.names):
        family, _, feature = name.partition(".")
        if family in ("distribution", "instance"):
            feature = re.sub("^(view0|view1|combined|own|other)_", "", feature)
        assert feature in defined[family], name


def test_pages_match_results_and_have_no_broken_links():
    for page, text in render_pages().items():
        assert page.read_text("utf-8") == text, "run python -m experiments.publish"
        for link, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)", text):
            linked = page.parent / link if link else page
            assert linked.exists(), f"{page} links to {link}"
            if anchor:
                headings = re.findall("^#+ (.*)", linked.read_text("utf-8").lower(), re.M)
                anchors = [re.sub(r"[^\w -]", "", line).replace(" ", "-") for line in headings]
                assert anchor in anchors, f"{page} links to {link}#{anchor}"
