"""Thread limits, a thread pool, and a process pool or Dask cluster.

Computations run with fixed settings whatever the caller has configured, and restore the caller's
settings afterward. Linear algebra uses one thread, and independent tasks may each use a core.
"""

import pickle
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import cloudpickle
import numpy as np
import scipy.linalg  # noqa: F401  (loads its BLAS before ThreadpoolController looks for it)
import sklearn
from joblib import Parallel, delayed, effective_n_jobs, parallel_config
from threadpoolctl import OpenBLASController, ThreadpoolController
lazy from distributed import Client

_MAX_THREADS = 8  # More threads only contend for the global interpreter lock.
_SCHEDULER_TIMEOUT_SECONDS = 5
# A new thread starts with scikit-learn's and NumPy's defaults, so `limit_threads` sets those too.
_SKLEARN_DEFAULTS = frozendict(
    transform_output="default",
    sparse_interface="spmatrix",
    array_api_dispatch=False,
    enable_metadata_routing=False,
)

_thread_count = ContextVar("thread_count", default=1)
_caller_sklearn_config = ContextVar[dict[str, Any] | None]("caller_sklearn_config", default=None)


class SharedContext[Value]:
    """A reference-counted context manager for a process-wide setting that several threads need.

    The first thread to enter applies the setting, and the last to exit restores it. If each thread
    did both, the second would save the first one's value and might restore that permanently.
    """

    def __init__(self, create_context: Callable[[], AbstractContextManager[Value]]) -> None:
        self._create_context, self._lock = create_context, threading.Lock()
        self._stack, self._reference_count = ExitStack(), 0

    def __enter__(self) -> Value:
        with self._lock:
            if not self._reference_count:
                self._value = self._stack.enter_context(self._create_context())
            self._reference_count += 1
            return self._value

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._reference_count -= 1
            if not self._reference_count:
                self._stack.close()


@cache
def _get_thread_pools(process_wide: bool) -> ThreadpoolController:
    """Return the native thread pools whose limit is process-wide, or those where it is per thread.

    Only the limit of OpenBLAS without OpenMP is process-wide.
    """
    controller, paths = ThreadpoolController(), []
    for pool in controller.info():
        is_openblas = pool["internal_api"] == "openblas" and pool["threading_layer"] != "openmp"
        if is_openblas == process_wide:
            paths.append(pool["filepath"])
    return controller.select(filepath=paths)


@contextmanager
def _limit_process_pools() -> Iterator[None]:
    """Limit the process-wide thread pools to one thread."""
    limit = _get_thread_pools(process_wide=True).limit(limits=1)
    try:
        yield
    finally:
        # threadpoolctl obeys only the thread that set a limit, but another thread may exit last.
        OpenBLASController.clear_controlling_thread(force=True)
        limit.restore_original_limits()
        OpenBLASController.clear_controlling_thread()


def _limit_local_pools() -> Any:
    """Limit the calling thread's pools at once. In a `with` statement, restore them at its end."""
    return _get_thread_pools(process_wide=False).limit(limits=1)


_process_pool_limit = SharedContext(_limit_process_pools)
#: Removes the filters that libraries add on import, or leave behind when threads interleave.
preserve_warning_filters = SharedContext(warnings.catch_warnings)


@contextmanager
def limit_threads(n_jobs: int | None = None) -> Iterator[None]:
    """Run the block with single-threaded BLAS, and with default NumPy and scikit-learn settings.

    On small matrices, threads only cost time and make sums depend on the thread count. `n_jobs`, as
    in joblib, is the number of threads for `parallel_map` in the block. None keeps the current one.
    """
    thread_count = _thread_count.get() if n_jobs is None else effective_n_jobs(n_jobs)
    with (
        _thread_count.set(min(thread_count, _MAX_THREADS)),
        _caller_sklearn_config.set(_caller_sklearn_config.get() or sklearn.get_config()),
        sklearn.config_context(**_SKLEARN_DEFAULTS),
        np.errstate(all="warn", under="ignore"),
        preserve_warning_filters,
        _process_pool_limit,
        _limit_local_pools(),
    ):
        yield


def use_caller_sklearn_config() -> AbstractContextManager[None]:
    """Restore the caller's scikit-learn settings inside `limit_threads`, for their estimator."""
    return sklearn.config_context(**_caller_sklearn_config.get() or {})


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Return `function(item)` for each item in order, on the threads that `limit_threads` allows.

    The items are computed independently, so the thread count does not change the results.
    """
    items = list(items)
    if (thread_count := min(_thread_count.get(), len(items))) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(thread_count, initializer=_limit_local_pools) as pool:
        return list(pool.map(function, items))


def run_jobs[Result](
    function: Callable[..., Result],
    jobs: Iterable[tuple],
    n_jobs: int = -1,
    scheduler: str | None = None,
) -> Iterator[Result]:
    """Yield `function(*job)` for each job in order of completion, from local processes or Dask.

    `scheduler` is the address of a Dask scheduler. `jobs` is consumed only as workers become free.
    Jobs carry their inputs and return their outputs, so that a cluster needs no shared disk.
    """
    with ExitStack() as stack:
        if scheduler:
            client = stack.enter_context(_connect_to_scheduler(scheduler))
            stack.enter_context(parallel_config(backend="dask", client=client))
        parallel = Parallel(n_jobs, return_as="generator_unordered", batch_size=1, max_nbytes=None)
        # A serialized job is stored in the scheduler's graph, so it survives its worker's death.
        yield from parallel(delayed(_run_job)(cloudpickle.dumps((function, job))) for job in jobs)


def _run_job(serialized_job: bytes) -> Any:
    """Run a pickled (function, arguments) pair in a worker."""
    function, arguments = pickle.loads(serialized_job)
    with limit_threads():
        return function(*arguments)


def _connect_to_scheduler(scheduler: str) -> Any:
    """Return a Dask client for the address `scheduler`."""
    try:
        return Client(scheduler, timeout=_SCHEDULER_TIMEOUT_SECONDS)
    except ImportError as error:
        raise ValueError("--scheduler needs Dask: install the extra, comet-torch[dask].") from error
    except OSError as error:
        raise OSError(
            f"No Dask scheduler answers at {scheduler}. Start one with 'dask scheduler', or leave "
            "out --scheduler to run on this machine."
        ) from error
