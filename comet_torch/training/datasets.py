"""Labeled datasets for training and evaluation: the suites, and the sources of their tables.

A source is a directory of files, OpenML, or the teacher's prior of synthetic tables.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partialmethod
from pathlib import Path
lazy from unittest.mock import patch

import joblib
import numpy as np
import pandas as pd
lazy import openml
lazy import requests
lazy import urllib3

from comet_torch.io.formats import split_suffix
from comet_torch.io.input_table import read_table
from comet_torch.io.options import ReadOptions
lazy from comet_torch.training.prior.tables import sample_tables
lazy from comet_torch.training.prior.tasks import sample_column_count
lazy from comet_torch.utils.torch_utils import limit_torch_threads, use_torch_seed

SYNTHETIC = "synthetic"  # The suite of the tables that are sampled from the prior.
# The study suite is the paper's 23 known datasets and 12 more.
_SUITE_PARTS = frozendict(study=("paper", "study"), all=("paper", "study", "tuning", "extra"))
# The tables of the text suite that share a source, or some of their classes.
_TEXT_FAMILIES = frozendict(
    product_names="food", short_names="food", assistant_requests="voice", voice_commands="voice"
)

_SYNTHETIC_ROW_RANGE = (600, 3000)  # 600 is enough for 300 labels; more than 3000 adds little.
_MIN_SYNTHETIC_CLASS_ROWS = 12
_N_SYNTHETIC_FAMILIES = 40  # The tables are independent; a family only groups them for holding out.

_CONNECT_TIMEOUT_SECONDS, _DOWNLOAD_TIMEOUT_SECONDS, _N_ATTEMPTS = 5, 20, 2
_OFFLINE_HINT = "Offline, put the tables in a directory and pass it with --folder."

type LabeledTable = tuple[pd.DataFrame, pd.Series]
#: Returns a dataset's feature columns and its labels.
type DatasetSource = Callable[[Dataset], LabeledTable]


@dataclass(frozen=True)
class Dataset:
    """The description of a labeled table, whose cells a `DatasetSource` provides.

    Attributes
    ----------
    family : datasets with the same origin share a family, and are always held out together
    drop : the columns to remove
    """

    name: str
    family: str
    openml_id: int | None = None
    suite: str = ""
    drop: tuple[str, ...] = ()


class SourceUnreachableError(OSError):
    """The source is unavailable for every dataset, so the caller should not try the next one."""


@dataclass(frozen=True)
class Folder:
    """A source that reads one file per dataset from a directory, in any format that `label` reads.

    A file is named after its dataset, and has the labels in the column `target`.
    """

    path: Path
    target: str = "target"

    def datasets(self) -> list[Dataset]:
        """Return a dataset for every table. One that is in no suite is a family of its own."""
        catalog = {dataset.name: dataset for dataset in load_suite("all")}
        catalog |= {name: Dataset(name, family) for name, family in _TEXT_FAMILIES.items()}
        return [catalog.get(name) or Dataset(name, name) for name in self._find_files()]

    def __call__(self, dataset: Dataset) -> LabeledTable:
        if (path := self._find_files().get(dataset.name)) is None:
            raise FileNotFoundError(f"{self.path} has no table named {dataset.name}.")
        # These tables are fully labeled, so -1 is a class even if most rows have it.
        table = read_table(path, self.target, ReadOptions(classes=["-1"]))
        return table.features, table.y

    def _find_files(self) -> dict[str, Path]:
        """Return the path of each table in the directory, by dataset name."""
        paths: dict[str, Path] = {}
        for path in sorted(Path(self.path).iterdir()):
            name, suffix = split_suffix(path)
            if suffix and name != "manifest" and paths.setdefault(name, path) != path:
                raise ValueError(f"{paths[name]} and {path} are both called {name}; rename one.")
        return paths


def load_suite(name: str) -> list[Dataset]:
    """Return the datasets of the suite "paper", "study", "tuning", "extra" or "all"."""
    listing = pd.read_csv(Path(__file__).with_name("suites.csv"), keep_default_na=False)
    rows = listing[listing["suite"].isin(_SUITE_PARTS.get(name, [name]))].to_dict("records")
    if not rows:
        raise ValueError(f"suite must be paper, study, tuning, extra or all, got {name!r}.")
    return [
        Dataset(row["name"], row["family"], row["openml_id"], row["suite"], (*row["drop"].split(),))
        for row in rows
    ]


def select_datasets(
    directory: str | os.PathLike | None, requested: list[Dataset], target: str = "target"
) -> tuple[list[Dataset], DatasetSource]:
    """Return the datasets to use and their source: `directory` if it is given, or else OpenML.

    If none is `requested`, all tables in `directory` are used.
    """
    if directory:
        source = Folder(Path(directory), target)
        available = source.datasets()  # This fails early if the directory does not exist.
        return requested or available, source
    if not requested:
        raise ValueError("Say which tables to use: a --folder, or a --suite such as tuning.")
    return requested, fetch_openml_table


def load_dataset(
    source: DatasetSource, dataset: Dataset, binary: bool = True
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the labeled rows and their class indices; see `load_with_classes`."""
    return load_with_classes(source, dataset, binary)[:2]


def load_with_classes(
    source: DatasetSource, dataset: Dataset, binary: bool
) -> tuple[pd.DataFrame, np.ndarray, tuple[str, ...]]:
    """Return the labeled rows, their class indices, and the class names.

    With `binary`, more than two classes become the most frequent class against the rest. A tie goes
    to the label that sorts first as text.
    """
    frame, labels = source(dataset)
    frame = frame.drop(columns=list(dataset.drop), errors="ignore")[labels.notna().to_numpy()]
    classes, y = np.unique(labels.dropna().astype(str), return_inverse=True)
    if not 2 <= len(classes) <= len(y) / 4:
        raise ValueError(f"Its target has {len(classes)} values in {len(y)} rows, not classes.")
    if binary and len(classes) > 2:
        majority = np.bincount(y).argmax()
        return frame, (y == majority).astype(int), ("others", str(classes[majority]))
    return frame, y, tuple(classes.tolist())


def hash_table(frame: pd.DataFrame, class_indices: np.ndarray) -> str:
    """Return a hash of the cells, their order, the column names and dtypes, and the labels."""
    return joblib.hash([_hash_rows(frame), [*frame], [*map(str, frame.dtypes)], class_indices])


def hash_unordered_cells(frame: pd.DataFrame) -> str:
    """Return a hash of the cells that ignores column names and the order of rows and columns."""
    column_hashes = [_hash_rows(frame.iloc[:, [index]]) for index in range(frame.shape[1])]
    return f"{pd.util.hash_array(np.sum(column_hashes, axis=0)).sum():016x}"


def _hash_rows(frame: pd.DataFrame) -> np.ndarray:
    """Return one 64-bit hash per row."""
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()


def get_openml_datasets(ids: Iterable[int]) -> list[Dataset]:
    """Return the dataset of each OpenML id. One that is in no suite is a family of its own."""
    catalog = {dataset.openml_id: dataset for dataset in load_suite("all")}
    return [catalog.get(i) or Dataset(f"openml-{i}", f"openml-{i}", i) for i in ids]


def fetch_openml_table(dataset: Dataset) -> LabeledTable:
    """Download a dataset, or read it from OpenML's cache. Call this from one process at a time."""
    if (openml_id := dataset.openml_id) is None:
        raise ValueError(f"{dataset.name} has no OpenML id.")
    cache_directory = Path(openml.config.get_cache_directory(), "datasets", str(openml_id))
    if not (cache_directory / "description.xml").exists():
        _check_openml_server(f"{openml.config.server}/data/{openml_id}")
    # The openml package has no timeout setting, and would wait forever. It fetches Parquet files
    # through minio, which calls urllib3 directly.
    timeout = _DOWNLOAD_TIMEOUT_SECONDS
    get = partialmethod(requests.Session.get, timeout=timeout)
    urlopen = partialmethod(urllib3.PoolManager.urlopen, timeout=timeout, retries=_N_ATTEMPTS - 1)
    network_errors = requests.RequestException, urllib3.exceptions.HTTPError
    try:
        with (
            patch.object(requests.Session, "get", get),
            patch.object(urllib3.PoolManager, "urlopen", urlopen),
            patch.object(openml.config, "connection_n_retries", _N_ATTEMPTS),
        ):
            return _read_openml_table(int(openml_id))
    except openml.exceptions.OpenMLServerException:  # A reply such as "Unknown dataset".
        raise
    except (*network_errors, openml.exceptions.OpenMLServerError) as error:
        cause = type(error).__name__
        raise OSError(f"OpenML's download stalled or failed ({cause}). {_OFFLINE_HINT}") from error


def _check_openml_server(url: str) -> None:
    """Raise SourceUnreachableError if `url` gives no response, or a gateway or outage status."""
    with suppress(requests.RequestException):
        if requests.get(url, timeout=_CONNECT_TIMEOUT_SECONDS).status_code not in (502, 503, 504):
            return
    server = openml.config.server
    raise SourceUnreachableError(f"OpenML does not answer at {server}. {_OFFLINE_HINT}")


def _read_openml_table(openml_id: int) -> LabeledTable:
    """Return a dataset's features and default target through the openml package."""
    remote = openml.datasets.get_dataset(openml_id)
    if not (target := remote.default_target_attribute):
        raise ValueError(f"OpenML names no target for dataset {openml_id}.")
    if str(remote.format).lower() != "sparse_arff":
        return remote.get_data(target=target)[:2]
    # The package cannot read a sparse file with a nominal column under pandas 3.
    path = openml.datasets.get_dataset(openml_id, download_data=True).data_file
    ignored = [*(remote.ignore_attribute or []), *filter(None, [remote.row_id_attribute])]
    table = read_table(Path(str(path)), target, ReadOptions(ignore=ignored, classes=["-1"]))
    return table.features, table.y


def list_synthetic_datasets(n_tables: int) -> list[Dataset]:
    """Return the first `n_tables` of a fixed sequence, so that a longer list extends a shorter."""
    return [
        Dataset(f"{SYNTHETIC}-{i}", f"{SYNTHETIC}-{i % _N_SYNTHETIC_FAMILIES}", suite=SYNTHETIC)
        for i in range(n_tables)
    ]


def generate_synthetic_table(dataset: Dataset) -> LabeledTable:
    """Sample a table from the teacher's prior, seeded by the name of `dataset`."""
    rng = np.random.default_rng(list(dataset.name.encode()))
    n_rows = int(np.exp(rng.uniform(*np.log(_SYNTHETIC_ROW_RANGE))))
    n_columns = sample_column_count(rng)
    with limit_torch_threads(), use_torch_seed(int(rng.integers(2**62))):
        while True:
            [X], [y], _ = sample_tables(1, n_rows, n_columns)
            if min(y.sum(), (~y).sum()) >= _MIN_SYNTHETIC_CLASS_ROWS and X.any():
                return pd.DataFrame(X.numpy()), pd.Series(y.numpy())
