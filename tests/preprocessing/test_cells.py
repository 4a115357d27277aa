"""Tests of when "NA", "N/A" and "None" are categories and not missing values."""

import numpy as np
import pandas as pd
import pytest

from comet_torch import CoMetClassifier, LabelOptions, label_file, load_model
from comet_torch.metrics.prevalence import assign_groups
from comet_torch.preprocessing.column_rules import ColumnRules
from comet_torch.preprocessing.type_inference import build_typed_table

REGIONS = pd.Series(["NA", "", "EU"] * 40)
CLASSES = pd.Series(["america", "other", "other"] * 40)


def parse_column(column):
    frame = pd.DataFrame({"region": column})
    return build_typed_table(frame, np.full(len(frame), -1), ColumnRules()).parsed_frame["region"]


@pytest.mark.parametrize("word", ["NA", "N/A", "None"])
@pytest.mark.parametrize("blank", ["", " ", None])
@pytest.mark.parametrize("dtype", [object, "str", "category"])
def test_literal_word_beside_blanks_is_category(word, blank, dtype):
    column = pd.Series([word, blank, "EU"] * 4, dtype=dtype)
    assert parse_column(column).isna().tolist() == [False, True, False] * 4
    assert assign_groups(column).tolist() == [word, "(blank)", "EU"] * 4


@pytest.mark.parametrize("cells", [["NA", "EU", "AS"], ["NA", "1.5", "", "2.5"], ["nan", "EU", ""]])
def test_missing_word_without_blanks_or_among_numbers_is_missing(cells):
    assert pd.isna(parse_column(pd.Series(cells * 4))[0])


@pytest.mark.filterwarnings("ignore:Empty in every row")
def test_predict_batch_without_blanks_keeps_category(tmp_path):
    model = CoMetClassifier().fit(REGIONS.to_frame("region"), CLASSES.where(CLASSES.index < 60))
    model.save(tmp_path / "model.comet")
    for predictor in (model, load_model(tmp_path / "model.comet")):
        batches = (pd.DataFrame({"region": [cell]}) for cell in ("NA", "", "EU"))
        assert [predictor.predict(batch)[0] for batch in batches] == ["america", "other", "other"]


def test_label_file_groups_and_features_separate_literal_word_from_blank(tmp_path):
    labels = CLASSES.where(CLASSES.index < 60)
    frame = pd.DataFrame({"id": range(120), "region": REGIONS, "y": labels})
    frame.to_csv(tmp_path / "table.csv", index=False)
    summary = label_file(tmp_path / "table.csv", "y", LabelOptions(by="region", sample=20))
    assert set(summary.groups) == {"NA", "EU", "(blank)"}
    predicted = pd.read_csv(summary.output)["comet_label"][60:].dropna()  # Sampled rows are blank.
    assert len(predicted) > 0 and predicted.tolist() == CLASSES[predicted.index].tolist()
