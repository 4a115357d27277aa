"""Tests of the real default models. Only these use the network. Offline, they skip unless in CI."""

import json
import os
import subprocess
import sys

import pandas as pd
import pytest

from comet_torch.utils.embedding_names import ENGLISH_MODEL, MULTILINGUAL_MODEL
from tests.texts import TICKETS

SPANISH = {
    "factura": "Me han cobrado dos veces este mes. El importe del recibo no es correcto. "
    "Quiero pagar con otra tarjeta. Hay un cargo que no reconozco. El precio ha subido sin aviso",
    "entrega": "Mi paquete todavía no ha llegado. El repartidor nunca vino a mi casa. El envío "
    "lleva una semana parado. Dejaron la caja en casa del vecino. El mensajero llegó muy tarde",
}


def run_label_command(path, codebook):
    """Run `label` with the user's Hugging Face settings, and return the model name and labels."""
    environment = dict(os.environ)
    for name in ("HF_HUB_OFFLINE", "SENTENCE_TRANSFORMERS_HOME"):
        environment[name] = environment[f"USERS_{name}"]
    environment = {name: value for name, value in environment.items() if value}
    command = [sys.executable, "-m", "comet_torch", "label", path, "--target", "topic", "--json"]
    command += ["--codebook", codebook]
    summary = json.loads(subprocess.check_output(command, env=environment))
    if any("could not be downloaded" in note for note in summary["notes"]) and not os.getenv("CI"):
        pytest.skip("The pretrained model cannot be downloaded.")
    return summary["embeddings"], pd.read_csv(summary["output"])["comet_label"]


@pytest.mark.slow
def test_label_english_text_uses_english_model(tmp_path):
    TICKETS[["message"]].to_csv(path := tmp_path / "tickets.csv", index=False)
    model, labels = run_label_command(path, ",".join(TICKETS["topic"].unique()))
    assert model == ENGLISH_MODEL and (labels == TICKETS["topic"]).mean() > 0.75


@pytest.mark.slow
def test_label_spanish_text_uses_multilingual_model(tmp_path):
    rows = [(text, name) for name, texts in SPANISH.items() for text in texts.split(". ")]
    table = pd.DataFrame(rows, columns=["mensaje", "tema"])
    table[["mensaje"]].to_csv(path := tmp_path / "tickets.csv", index=False)
    model, labels = run_label_command(path, "factura,entrega")
    assert model == MULTILINGUAL_MODEL and (labels == table["tema"]).mean() >= 0.8
