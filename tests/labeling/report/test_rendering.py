"""The HTML report and the JSON summary of the `label` command."""

import json

import pytest
from lxml import html

from tests.sample_files import make_customers, run_label_command

MARKUP = "<script>alert(1)</script>"


def run_with_report(frame, directory, capsys, *options):
    """Label `frame`, and return the parsed report and the JSON summary."""
    input_path, report_path = directory / "table.csv", directory / "page.html"
    frame.to_csv(input_path, index=False)
    assert run_label_command(input_path, "--report", report_path, "--json", *options) == 0
    return html.parse(report_path), json.loads(capsys.readouterr().out)


def get_listed_rows(page, heading):
    return [int(text) for text in page.xpath(f"//section[h2='{heading}']//td[1]/text()")]


@pytest.mark.parametrize("classes", [("no", MARKUP), ("low", MARKUP, "high")])
def test_report_matches_the_summary_and_escapes_markup(tmp_path, capsys, classes):
    frame, _ = make_customers(240, 90, classes)
    frame.loc[0, ["amount", "change", "churn"]] = [1400.0, -2.0, classes[-1]]  # A wrong label.
    frame = frame.assign(**{"<img src=x>": frame.pop("city") + "</td>"})
    page, summary = run_with_report(frame, tmp_path, capsys, "--review", 7)
    text = page.getroot().text_content()
    assert (
        f"{summary['accuracy']['accuracy']:.0%} cross-validation score on your own labels" in text
    )
    assert MARKUP in text and "<img src=x>" in text and "Köln</td>" in text
    assert not page.xpath("//script | //*[@src or @href]")
    assert len(page.xpath("//svg[@role]")) == 2
    assert get_listed_rows(page, "Rows to review") == summary["review_rows"]
    assert get_listed_rows(page, "Given labels that look wrong") == summary["doubtful_rows"]
    assert 2 in summary["doubtful_rows"]


@pytest.mark.parametrize(("n_rows", "n_labeled", "n_charts"), [(60, 60, 0), (7, 4, 1)])
def test_report_for_table_without_rounds_is_rendered(tmp_path, capsys, n_rows, n_labeled, n_charts):
    page, summary = run_with_report(
        make_customers(n_rows, n_labeled)[0], tmp_path, capsys, "--review", 5
    )
    assert len(page.xpath("//svg[@role]")) == n_charts
    assert len(get_listed_rows(page, "Sample to label")) == n_rows - n_labeled
    assert summary["n_rounds"] == 0


def test_json_summary_keeps_its_keys(tmp_path, capsys):
    _, summary = run_with_report(
        make_customers(240, 90)[0], tmp_path, capsys, "--sampled", "--by", "city"
    )
    assert " ".join(summary) == (
        "input output report saved_model target n_rows given added learnt_from n_reviewed n_copied "
        "n_by_program n_abstentions n_cotrained n_predicted n_left_blank n_blind min_confidence "
        "min_accuracy accuracy_note class_note warnings next_step interface progress row_word "
        "sample_rows review_rows doubtful_rows notes columns_left_out columns_used columns_drifted "
        "embeddings n_rounds stopped accuracy accuracy_kept majority_accuracy n_more_labels "
        "per_class by groups confusion"
    )
    metrics = summary["per_class"]["no"]
    assert " ".join(metrics) == (
        "n_given n_predicted n_expected precision recall is_mostly_missed share"
    )
    assert " ".join(metrics["recall"]) == "value low high n"
    assert " ".join(metrics["share"]) == "value low high"
    assert " ".join(summary["accuracy"]) == "accuracy low high n basis"
    assert " ".join(summary["progress"][0]) == "n_labels mean_confidence accuracy"
    assert " ".join(summary["groups"]["Köln"]) == "n_rows n_sampled shares"
