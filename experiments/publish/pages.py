"""Insert tables between the ``<!-- table: NAME -->`` and ``<!-- end -->`` lines of the pages."""

import re
from pathlib import Path

from experiments.harness import RESULTS_DIRECTORY, ROOT
from experiments.publish.api_reference import render_api_reference
from experiments.publish.estimation_tables import create_estimation_tables
from experiments.publish.figures import FIGURE_DIRECTORY, draw_figures, plot_learning_curves
from experiments.publish.model_cards import create_model_card_tables
from experiments.publish.performance_tables import create_performance_tables
from experiments.publish.saved_model_tables import create_saved_model_tables
from experiments.publish.study_tables import create_pmlbmini_table, create_study_tables
from experiments.publish.text_tables import create_text_tables
from experiments.publish.tuning_tables import create_tuning_tables

_TABLE_BLOCK = re.compile(r"(<!-- table: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def render_pages() -> dict[Path, str]:
    """Return the text of each page, with its tables rendered from the committed results."""
    tables = (
        create_study_tables(RESULTS_DIRECTORY)
        | {"pmlbmini": create_pmlbmini_table(RESULTS_DIRECTORY)}
        | create_tuning_tables(RESULTS_DIRECTORY)
        | create_text_tables(RESULTS_DIRECTORY)
        | create_saved_model_tables(RESULTS_DIRECTORY)
        | create_estimation_tables(RESULTS_DIRECTORY)
        | create_performance_tables(RESULTS_DIRECTORY)
        | create_model_card_tables()
        | {"api": render_api_reference()}
    )
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("checkpoints/*.md")]
    return {
        page: _TABLE_BLOCK.sub(
            lambda block: f"{block[1]}\n{tables[block[2]]}\n\n{block[3]}", page.read_text("utf-8")
        )
        for page in pages
    }


def publish() -> None:
    """Rewrite the tables of all pages, and redraw all figures."""
    for page, text in render_pages().items():
        page.write_text(text, "utf-8")
    draw_figures(RESULTS_DIRECTORY, FIGURE_DIRECTORY)
    plot_learning_curves(RESULTS_DIRECTORY).savefig(FIGURE_DIRECTORY / "label-curves.png", dpi=110)
