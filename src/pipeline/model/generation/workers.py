"""Runs a coroutine's blocking calls on threads, so that a slow call does not stall generation.

The caller first waits for each call. Fast calls therefore run one at a time in a fixed order, and batches
are composed as if they ran inline. Only a slow call makes the coroutine yield its Future to the back end.
"""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from queue import SimpleQueue
from typing import Any

from pipeline.model.generation.requests import GenerationCoroutine

# Long enough that scheduling delays on a loaded machine do not make a fast call time out.
CALL_TIMEOUT_SECONDS = 0.25
# A call is slow if it times out or spends this long off the CPU. CPU time is excluded, because a call that
# holds the GIL would delay generation from another thread too.
SLOW_CALL_SECONDS = 0.01
# A function is not waited for while at least MIN_SLOW_CALLS of its last HISTORY_LENGTH calls were slow.
MIN_SLOW_CALLS, HISTORY_LENGTH = 3, 8
# After an error, calls in progress and cleanups get this long to finish.
SHUTDOWN_TIMEOUT_SECONDS = 10

_active_pool: ContextVar["WorkerPool | None"] = ContextVar("active_pool", default=None)


class Worker:
    """Runs the calls of one coroutine in order, on one thread. This base class runs them inline."""

    def call[Result](self, function: Callable[..., Result], *arguments: Any) -> GenerationCoroutine[Result]:
        yield from ()
        return function(*arguments)

    def release(self, cleanup: Callable[[], object]) -> None:
        """Run `cleanup` after all earlier calls. It does not yield, so it can be used in a `finally` block."""
        cleanup()


class _ThreadWorker(Worker):
    def __init__(self, pool: "WorkerPool", is_shared: bool) -> None:
        self._pool, self._is_shared = pool, is_shared
        self._queue: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._last_future: Future[Any] | None = None
        # A daemon thread, unlike ThreadPoolExecutor's, lets the process exit while a call hangs.
        self.thread = threading.Thread(target=self._run_queued_calls, name="env-worker", daemon=True)
        self.thread.start()

    def _run_queued_calls(self) -> None:
        while task := self._queue.get():
            task()

    def _run_call(self, name: str, function: Callable[[], Any], future: Future[Any]) -> None:
        if not future.set_running_or_notify_cancel():
            return
        start_time, start_cpu_time = time.monotonic(), time.thread_time()
        try:
            result = function()
        except BaseException as error:
            future.set_exception(error)
        else:
            blocked_seconds = time.monotonic() - start_time - (time.thread_time() - start_cpu_time)
            self._pool.record_call(name, is_slow=blocked_seconds >= SLOW_CALL_SECONDS)
            future.set_result(result)

    def call[Result](self, function: Callable[..., Result], *arguments: Any) -> GenerationCoroutine[Result]:
        name = function.__qualname__
        is_busy = self._last_future is not None and not self._last_future.done()
        should_wait = not (is_busy or self._pool.is_slow(name))
        future: Future[Result] = Future()
        self._last_future = future
        self._queue.put(partial(self._run_call, name, partial(function, *arguments), future))
        if should_wait and wait([future], CALL_TIMEOUT_SECONDS).not_done:
            self._pool.record_call(name, is_slow=True)
        if not future.done():
            yield future
        return future.result()

    def release(self, cleanup: Callable[[], object]) -> None:
        self._queue.put(cleanup)
        if not self._is_shared:
            self.stop()

    def stop(self) -> None:
        self._queue.put(None)


class WorkerPool:
    """The worker threads of one `Backend.run`, and the record of which functions are slow."""

    def __init__(self) -> None:
        self._workers: list[_ThreadWorker] = []
        self._shared_worker: _ThreadWorker | None = None
        self._histories: defaultdict[str, deque[bool]] = defaultdict(partial(deque, maxlen=HISTORY_LENGTH))
        self._lock = threading.Lock()

    def record_call(self, name: str, is_slow: bool) -> None:
        with self._lock:
            self._histories[name].append(is_slow)

    def is_slow(self, name: str) -> bool:
        with self._lock:
            return sum(self._histories[name]) >= MIN_SLOW_CALLS

    def acquire_worker(self, thread_safe: bool) -> Worker:
        if self._shared_worker and not thread_safe:
            return self._shared_worker
        worker = _ThreadWorker(self, is_shared=not thread_safe)
        self._workers = [other for other in self._workers if other.thread.is_alive()] + [worker]
        if not thread_safe:
            self._shared_worker = worker
        return worker

    def shut_down(self) -> None:
        for worker in self._workers:
            worker.stop()
        deadline = time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS
        for worker in self._workers:
            worker.thread.join(max(0.0, deadline - time.monotonic()))


@contextmanager
def open_worker_pool() -> Iterator[None]:
    """For a back end that accepts Futures from its coroutines. It must close them all inside this context."""
    pool = WorkerPool()
    token = _active_pool.set(pool)
    try:
        yield
    finally:
        _active_pool.reset(token)
        pool.shut_down()


def acquire_worker(may_block: bool, thread_safe: bool) -> Worker:
    """Return the worker for one coroutine's calls: inline unless `may_block` and a pool is open.

    With `thread_safe` the worker has a dedicated thread. Otherwise all coroutines share one thread, so their
    calls overlap with generation but never with each other.
    """
    pool = _active_pool.get()
    return pool.acquire_worker(thread_safe) if pool and may_block else Worker()
