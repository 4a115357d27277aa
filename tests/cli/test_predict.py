"""The `predict` command."""

import gzip
import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from comet_torch import CoMetClassifier, load_model
from comet_torch.cli.main import main
from comet_torch.estimator import export
from comet_torch.models.distilled.serialization import write_model
from tests.sample_files import (
    make_customers,
    read_error_line,
    read_text_frame,
    run_label_command,
    set_csv_cells,
)

NEW_ROWS = make_customers(1000, 0)[0].drop(columns="churn")
NEW_ROWS["joined"] = np.resize(make_customers(300)[0]["joined"], len(NEW_ROWS))
EUROPEAN = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y"}
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "txt": lambda frame, path: frame.to_csv(path, index=False, encoding="utf-8-sig", **EUROPEAN),
    "jsonl": lambda frame, path: frame.to_json(
        path, orient="records", lines=True, date_format="iso"
    ),
    "parquet": lambda frame, path: frame.astype({"city": "category"}).to_parquet(path),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
}
READERS = {
    "tsv": lambda path: pd.read_csv(path, sep="\t", encoding="utf-16"),
    "txt": lambda path: pd.read_csv(path, sep=";", decimal=","),
    "jsonl": lambda path: pd.read_json(path, lines=True),
    "parquet": pd.read_parquet,
    "xlsx": pd.read_excel,
}


@pytest.fixture(scope="module", autouse=True)
def short_distillation():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(export, "_N_SYNTHETIC_ROWS", 800)
        patch.setattr(export, "EXPORT_BUDGET", replace(export.EXPORT_BUDGET, n_mlp_steps=400))
        yield


@pytest.fixture(scope="module")
def saved_path(short_distillation, tmp_path_factory):
    frame, path = make_customers(300, 80)[0], tmp_path_factory.mktemp("saved") / "churn.comet"
    frame.loc[200, "city"] = "Onlyville"
    CoMetClassifier().fit(frame.drop(columns="churn"), frame["churn"]).save(path)
    return path


@pytest.fixture
def predict(saved_path, capsys, monkeypatch):
    """A function that runs the command in chunks of about 300 rows, and returns its output."""
    monkeypatch.setattr("comet_torch.models.distilled.model.CHUNK_CELLS", 5000)

    def predict(path, *options, model=saved_path):
        status = main(["predict", str(model), str(path), "--json", *options])
        return read_error_line(capsys) if status else json.loads(capsys.readouterr().out)

    return predict


@pytest.mark.parametrize("suffix", list(WRITERS))
def test_predict_any_format_gets_model_labels_and_keeps_cells(
    predict, saved_path, tmp_path, suffix
):
    WRITERS[suffix](NEW_ROWS[list(NEW_ROWS)[::-1]], path := tmp_path / f"new.{suffix}")
    summary, read = predict(path), READERS.get(suffix, pd.read_csv)
    output, proba = read(summary["output"]), load_model(saved_path).predict_proba(NEW_ROWS)
    assert summary["output"].endswith(f"new.predicted.{suffix}") and summary["n_rows"] == len(
        NEW_ROWS
    )
    assert output["comet_label"].tolist() == load_model(saved_path).predict(NEW_ROWS).tolist()
    assert np.allclose(output["comet_confidence"], proba.max(axis=1), atol=0.0011)
    pd.testing.assert_frame_equal(output.iloc[:, :-3], read(path))
    assert summary["accuracy"] is None and not summary["columns_drifted"]


def test_predict_title_totals_and_late_non_ascii_cell_are_handled(
    predict, saved_path, tmp_path, monkeypatch
):
    monkeypatch.setattr("comet_torch.io.charset._SAMPLE_BYTES", 2000)
    frame = NEW_ROWS.assign(city=NEW_ROWS["city"].where(NEW_ROWS.index > 600, "Oslo"))
    text = f"Customers in May\n\n{frame.to_csv(index=False)}\nTotal,5,9999999,,\n"
    (path := tmp_path / "new.csv").write_bytes(text.encode("cp1252"))
    assert "pass --encoding" in predict(path)
    summary = predict(path, "--encoding", "cp1252")
    output = pd.read_csv(summary["output"], skiprows=2, encoding="cp1252").dropna(how="all")
    assert output["comet_label"][:-1].tolist() == load_model(saved_path).predict(frame).tolist()
    assert pd.isna(output["comet_label"].iloc[-1]) and summary["columns_drifted"] == ["city"]


def test_predict_jsonl_key_missing_from_first_chunks_is_accepted(predict, tmp_path):
    lines = json.loads(NEW_ROWS.to_json(orient="records", date_format="iso"))
    for line in lines[:700]:
        del line["visits"]
    (tmp_path / "new.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert predict(tmp_path / "new.jsonl")["columns_drifted"] == ["visits"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", NEW_ROWS.drop(columns=["amount", "city"]).to_csv(), "reads: 'amount', 'city'"),
        ("t.jsonl", '{"amount": 1}', "reads: 'change', 'visits'"),
        ("t.csv", NEW_ROWS[:0].to_csv(), "no rows"),
        ("t.csv", "", "it is empty"),
        ("t.csv", NEW_ROWS.to_csv() + "1,2,3,4,5,6,7,8\n", "line 1002 has 8 cells"),
        ("t.csv", NEW_ROWS.to_csv() + "1,x,3,4,,\n" * 1100, "was learnt as a number"),
        ("t.parquet", "PAR1", "damaged"),
        ("t.csv.gz", gzip.compress(NEW_ROWS.to_csv().encode())[:-40], "damaged"),
    ],
    ids=range(8),
)
def test_predict_invalid_input_names_cause_and_writes_nothing(
    predict, tmp_path, name, content, message
):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    assert message in predict(tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_predict_conflicting_date_order_in_late_chunk_fails(predict, tmp_path):
    dates = ["02/01/2023"] + ["13/01/2023"] * 699 + ["01/13/2023"] * 300
    NEW_ROWS.assign(joined=dates).to_csv(tmp_path / "t.csv", index=False)
    assert "pass --dates" in predict(tmp_path / "t.csv")


def test_predict_model_saved_by_label_converts_units(predict, tmp_path, capsys):
    frame = make_customers(200, 60, ("=no", "yes"))[0][["amount", "churn"]]
    frame.assign(amount=frame["amount"].map("{:.0f} kg".format)).to_csv(
        tmp_path / "t.csv", index=False
    )
    path = tmp_path / "m.comet"
    assert run_label_command(tmp_path / "t.csv", "--save-model", path) == 0
    assert str(path) in capsys.readouterr().out
    (new := tmp_path / "new.csv").write_text("amount\n1 t\n5 t\n5.5 t\n1500 kg\n")
    output = predict(new, model=path)["output"]
    assert read_text_frame(output)["comet_label"].tolist() == ["'=no", "yes", "yes", "'=no"]
    assert "pass --force" in predict(new, model=path)
    assert "is an input" in predict(new, "-o", str(new), "--force", model=path)


@pytest.mark.parametrize("suffix", list(WRITERS))
def test_predict_force_unedited_output_of_another_model_is_replaced(
    predict, saved_path, tmp_path, suffix
):
    other_model = replace(load_model(saved_path), classes_=np.array(["a", "b"]), min_confidence=0.9)
    write_model(tmp_path / "other.comet", lambda: other_model)
    WRITERS[suffix](NEW_ROWS[:600], path := tmp_path / f"new.{suffix}")
    predict(path, model=tmp_path / "other.comet")
    assert predict(path, "--force")["n_blank"] == 0
    assert not list(tmp_path.glob("*kept*"))


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_predict_force_input_with_appended_rows_replaces_the_output(predict, tmp_path, suffix):
    WRITERS[suffix](NEW_ROWS[:600], path := tmp_path / f"new.{suffix}")
    predict(path)
    WRITERS[suffix](NEW_ROWS, path)
    assert predict(path, "--force")["n_rows"] == len(NEW_ROWS)
    assert not list(tmp_path.glob("*kept*"))


EDITS = {
    "corrected label": lambda cells: cells.replace({"comet_label": {"no": "yes"}}),
    "cleared label": lambda cells: cells.assign(comet_label=cells["comet_label"].drop(400)),
    "comment": lambda cells: cells.assign(
        comet_confidence=cells["comet_confidence"].mask(cells.index == 650, "ok")
    ),
    "new column": lambda cells: cells.assign(churn=pd.Series({650: "yes"})),
    "changed cell": lambda cells: cells.assign(city=cells["city"].mask(cells.index == 650, "Rome")),
    "added row": lambda cells: pd.concat([cells, cells[:1]]),
    "deleted check": lambda cells: cells.drop(columns="comet_check"),
    "other table": lambda cells: pd.DataFrame({"city": ["call back"]}),
}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("edit", list(EDITS))
def test_predict_force_edited_output_is_kept(predict, tmp_path, edit, suffix):
    WRITERS[suffix](NEW_ROWS[:700].astype(str), path := tmp_path / f"new.{suffix}")
    output = Path(predict(path)["output"])
    original_bytes = output.read_bytes()
    cells = read_text_frame(output) if suffix == "csv" else pd.read_parquet(output).astype(str)
    WRITERS[suffix](EDITS[edit](cells.astype({"city": str})).reset_index(drop=True), output)
    edited_bytes, kept_path = output.read_bytes(), tmp_path / f"new.predicted.kept-1.{suffix}"
    assert kept_path.name in predict(path, "--force")["notes"][-1]
    assert (kept_path.read_bytes(), output.read_bytes()) == (edited_bytes, original_bytes)


def test_predict_input_with_edited_labels_counts_them(predict, tmp_path):
    NEW_ROWS[:50].to_csv(path := tmp_path / "new.csv", index=False)
    set_csv_cells(output := predict(path)["output"], "comet_label", [3, 4], "maybe")
    assert "typed into the input's comet_label: 2." in predict(output)["notes"][0]


def test_predict_unknown_categories_are_counted(predict, saved_path, tmp_path):
    frame = NEW_ROWS.assign(city=NEW_ROWS["city"].mask(NEW_ROWS.index % 100 == 5, "Lima"))
    frame.to_csv(path := tmp_path / "new.csv", index=False)
    summary = predict(path)
    assert summary["unknown_categories"] == {"city": 10}
    assert "does not know: 10, such as 'Lima' on line 7" in summary["notes"][0]
    with pytest.warns(UserWarning, match="'city'.* does not know: 10, such as 'Lima' on row 5"):
        load_model(saved_path).predict(frame)


def test_predict_wrong_model_argument_names_the_cause(predict, saved_path, tmp_path):
    NEW_ROWS.to_csv(path := tmp_path / "new.csv")
    assert "arguments are swapped" in predict(saved_path, model=path)
    assert "is a table, not a saved model" in predict(path, model=path)
    assert "Is a directory" in predict(path, model=tmp_path)
    assert "There is no saved model" in predict(path, model=tmp_path / "missing.comet")
    (loop_path := tmp_path / "loop.comet").symlink_to(loop_path)
    assert "Too many levels of symbolic links" in predict(path, model=loop_path)


@pytest.mark.skipif(os.geteuid() == 0, reason="root can read any file")
def test_predict_model_without_read_permission_names_the_cause(predict, saved_path, tmp_path):
    saved_path.copy(model_path := tmp_path / "private.comet")
    model_path.chmod(0)
    assert "Permission denied" in predict(tmp_path / "new.csv", model=model_path)
