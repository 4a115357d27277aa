"""Print the global state of a new process before and after it fits and predicts in several threads.

With the argument "before", torch is imported before the package.
"""

import gc
import json
import os
import random
import re
import sys
import threading
import warnings
import zlib
from concurrent.futures import ThreadPoolExecutor

os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "3")
os.environ |= {"MKL_DYNAMIC": "FALSE", "LOKY_MAX_CPU_COUNT": "2"}
if sys.argv[1] == "before":
    import torch  # noqa: F401

import numpy as np
import sklearn
from threadpoolctl import threadpool_info

from comet_torch import CoMetClassifier

LIBRARY_PATHS = [library["filepath"] for library in threadpool_info()]


def get_torch_thread_range():
    """Return the minimum and maximum thread count of torch and MKL, in this and a new thread."""
    if not (torch := sys.modules.get("torch")):
        return 3, 3

    def read_counts():
        return re.findall(r"(?:num|max)_threads\(\) : (\d+)", torch.__config__.parallel_info())

    with ThreadPoolExecutor(1) as pool:
        thread_counts = [int(count) for count in read_counts() + pool.submit(read_counts).result()]
    return min(thread_counts), max(thread_counts)


def get_process_state():
    generators = [random.getstate(), np.random.get_state()[1].tolist()]  # noqa: NPY002
    if sys.argv[1] == "before":
        generators.append(sys.modules["torch"].get_rng_state().tolist())
    return {
        "torch": get_torch_thread_range(),
        "pools": sorted(
            p["num_threads"] for p in threadpool_info() if p["filepath"] in LIBRARY_PATHS
        ),
        "generators": zlib.crc32(repr(generators).encode()),
        "filters": list(map(repr, warnings.filters)),
        "config": (sklearn.get_config(), np.geterr(), sys.float_info.min / 2),
        "others": (gc.get_freeze_count(), threading.active_count(), sys.getswitchinterval()),
    }


def fit_and_predict(random_state):
    rows = np.array([[i % 7, i % 5] for i in range(60)])
    model = CoMetClassifier(random_state=random_state).fit(rows, [0, 1, None] * 20)
    return model.predict(rows + 0.5)


print(json.dumps(get_process_state()))
fit_and_predict(None)
with ThreadPoolExecutor(2) as pool:
    futures = [pool.submit(fit_and_predict, seed) for seed in (0, 1)]
    fit_and_predict(2)
    [future.result() for future in futures]
assert "torch" in sys.modules
print(json.dumps(get_process_state()))
