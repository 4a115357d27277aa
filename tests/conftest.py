import os
from pathlib import Path

import pytest
from hypothesis import settings

from comet_torch.training.collect import collect
from comet_torch.training.config import CollectConfig
from comet_torch.training.datasets import Folder
from comet_torch.training.shards import find_shards
from comet_torch.utils.parallel import limit_threads
from tests.fake_model import FakeFitter
from tests.samples import make_proposal, write_tables

# Only the tests of real models reach the hub or the local model cache. Workers inherit these
# variables, so the user's own values are saved under other names.
for name, value in {
    "HF_HUB_OFFLINE": "1",
    "SENTENCE_TRANSFORMERS_HOME": str(Path(__file__).with_name("no-models")),
}.items():
    os.environ.setdefault(f"USERS_{name}", os.environ.get(name, ""))
    os.environ[name] = value

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def one_thread(request):
    """Limit threads as the product does, or tests of internals are slow on a busy machine."""
    if request.path.parent.name == "utils":
        yield
        return
    with limit_threads():
        yield


@pytest.fixture
def fake_fitter():
    """Make `label_file`, `Labeler` and the review page fit a `FakeModel`, and record each fit."""
    with FakeFitter().install() as fitter:
        yield fitter


@pytest.fixture(scope="session", params=["paper", "default"])
def preset(request):
    return request.param


@pytest.fixture(scope="session")
def features(preset):
    return make_proposal(preset).features


@pytest.fixture(scope="session")
def tables(tmp_path_factory):
    return write_tables(tmp_path_factory.mktemp("tables"), ["a", "b", "c", "d"])


@pytest.fixture(scope="session")
def shards(tables, tmp_path_factory):
    directory, source = tmp_path_factory.mktemp("shards"), Folder(tables)
    config = CollectConfig("paper", "random", seeds=(1, 2), label_counts=(20, 40), n_rounds=10)
    collect(source.datasets(), source, directory, config, n_jobs=1)
    return find_shards([directory])
