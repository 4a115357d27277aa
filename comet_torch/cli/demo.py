"""Classify support tickets from class names, and label digits, in comparison with baselines."""

import argparse
import sys
import tempfile
import textwrap
from pathlib import Path
lazy from importlib.resources import files

lazy import pandas as pd
lazy from sklearn.datasets import load_digits
lazy from sklearn.ensemble import RandomForestClassifier
lazy from sklearn.feature_extraction.text import TfidfVectorizer
lazy from sklearn.linear_model import LogisticRegression

from comet_torch.cli.arguments import add_count
from comet_torch.labeling.options import LabelOptions
lazy from comet_torch.estimator.classifier import CoMetClassifier
lazy from comet_torch.labeling.api import label_file

_TICKET_SAMPLE_SIZE, _SHOWN_TICKET_COUNT = 30, 3
_DIGIT_SAMPLE_SIZE, _REVIEW_SIZE, _REVIEW_RUN_COUNT = 40, 30, 2
_DIGIT_LABEL_COUNT = _DIGIT_SAMPLE_SIZE + _REVIEW_RUN_COUNT * _REVIEW_SIZE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `demo`."""
    add_count(parser, "--seed", "the random seed", default=0)


def run_command(args: argparse.Namespace) -> None:
    """Run both examples in a temporary directory."""
    with tempfile.TemporaryDirectory() as directory:
        _run_tickets_demo(Path(directory, "tickets.csv"), args.seed)
        _run_digits_demo(Path(directory, "digits.csv"), args.seed)
    print("\nTo compare on your own table:\n  comet-torch evaluate FILE --target COLUMN")


def _run_tickets_demo(path: Path, seed: int) -> None:
    """Classify the tickets from class names alone, and then with a labeled sample."""
    X = pd.read_csv(str(files("comet_torch.cli.demos") / "tickets.csv"))
    y_true, size, verbose = X.pop("topic"), _TICKET_SAMPLE_SIZE, sys.stderr.isatty()
    names = sorted(set(y_true))
    print(f"{len(X)} support tickets have no labels. A language model wrote them, and its")
    print("labels stand in for you.\n")
    X.to_csv(path, index=False)
    flags = f'--codebook "{",".join(names)}" --explain --sample {size}'
    print(f"$ comet-torch label {path.name} --target topic {flags}", flush=True)
    options = LabelOptions(codebook=names, sample=size, explain=True, seed=seed, verbose=verbose)
    summary = label_file(path, "topic", options)
    zero_shot = pd.read_csv(path := Path(str(summary.output)))
    for row in zero_shot.dropna(subset="comet_label").head(_SHOWN_TICKET_COUNT).itertuples():
        print(f"  {row.message}\n    {row.comet_label}, {row.comet_reason}")
    if not summary.embeddings:
        print(textwrap.indent(textwrap.fill(summary.notes[-1], 96), "  "))
    sample_mask = (zero_shot["comet_review"] == "sample").to_numpy()
    zero_shot.assign(topic=y_true.where(sample_mask)).to_csv(path, index=False)
    print(f"$ comet-torch label {path.name} --target topic", flush=True)
    summary = label_file(path, "topic", LabelOptions(seed=seed))
    print(f"  {sample_mask.sum()} labels: expect an accuracy of {summary.accuracy}")
    tfidf = TfidfVectorizer().fit_transform(X["message"])
    baseline = LogisticRegression(alpha=0.1).fit(tfidf[sample_mask], y_true[sample_mask])
    print(f"\n{'':52}wrong of {(~sample_mask).sum()}")
    for name, y_pred in {
        f"TF-IDF and logistic regression, {size} labels": baseline.predict(tfidf),
        "class names alone": zero_shot["comet_label"],
        f"class names and {size} labels": pd.read_csv(summary.output)["comet_label"],
    }.items():
        print(f"{name:52}{(y_true != y_pred)[~sample_mask].sum():8}")


def _run_digits_demo(path: Path, seed: int) -> None:
    """Label scikit-learn's digits as even or odd, from a random sample and active learning."""
    X, digits = load_digits(return_X_y=True, as_frame=True)
    y_true = (digits % 2).map({0: "even", 1: "odd"})
    print(f"\n{len(X):,} handwritten digits have no labels. The true ones stand in for you.\n")
    X.to_csv(path, index=False)
    review_runs: list[dict] = [{"review": _REVIEW_SIZE}] * _REVIEW_RUN_COUNT
    for counts in [{"sample": _DIGIT_SAMPLE_SIZE}, *review_runs, {}]:
        summary = label_file(path, "parity", LabelOptions(seed=seed, **counts))
        flags = "".join(f" --{name} {count}" for name, count in counts.items())
        print(f"$ comet-torch label {path.name} --target parity{flags}")
        status = f"expect an accuracy of {summary.accuracy}" if summary.accuracy else "no model yet"
        print(f"  {sum(summary.given.values())} labels: {status}", flush=True)
        output = pd.read_csv(path := Path(str(summary.output)))
        queried_mask = output["comet_review"].str.match("sample|review", na=False)
        output.assign(parity=y_true.where(queried_mask)).to_csv(path, index=False)
    print(f"\n{f'With {_DIGIT_LABEL_COUNT} labels':52}wrong of {len(X) - _DIGIT_LABEL_COUNT:,}")
    predictions = _predict_with_baselines(X, y_true, seed)
    predictions["default preset, chosen as above"] = output["comet_label"]
    for name, y_pred in predictions.items():
        print(f"{name:52}{(y_pred != y_true).sum():8}")


def _predict_with_baselines(X: pd.DataFrame, y_true: pd.Series, seed: int) -> dict[str, pd.Series]:
    """Return each baseline's predictions for all of `X`, from the same random labels."""
    labeled = y_true.sample(_DIGIT_LABEL_COUNT, random_state=seed)
    y, forest = labeled.reindex(y_true.index), RandomForestClassifier(random_state=seed)
    predictions = {"random forest": forest.fit(X.loc[labeled.index], labeled).predict(X)}
    for name, model in {
        "paper preset, no co-training": CoMetClassifier(preset="paper", n_rounds=0),
        "paper preset, standard co-training": CoMetClassifier(preset="paper", ranker="confidence"),
        "paper preset, forest": CoMetClassifier(preset="paper", ranker="forest"),
        "paper preset, neural": CoMetClassifier(preset="paper"),
        "default preset": CoMetClassifier(),
    }.items():
        predictions[name] = model.set_params(random_state=seed).fit(X, y).transduction_
    return predictions
