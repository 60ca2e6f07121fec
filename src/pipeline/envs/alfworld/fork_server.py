"""Starts ALFWorld's worker process and communicates with its forks, one per episode or branch."""

import contextlib
import importlib.util
import os
import signal
import subprocess
import sys
import threading
import weakref
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from typing import Any

from pipeline.common.errors import InputError


class WorkerSession:
    """A thread-safe connection to one worker, which exits when the session is closed or garbage-collected."""

    def __init__(self, connection: Connection, pid: int | None = None) -> None:
        self._connection, self._lock = connection, threading.Lock()
        self.pid: int = pid or self._receive_response()

    def _receive_response(self) -> Any:
        try:
            response = self._connection.recv()
        except EOFError as error:
            raise RuntimeError("the ALFWorld worker process exited") from error
        if isinstance(response, Exception):
            raise response
        return response

    def send_request(self, command: str, argument: Any) -> Any:
        """Return the worker's response."""
        with self._lock:
            self._connection.send((command, argument))
            return self._receive_response()

    def fork(self) -> WorkerSession:
        client_end, worker_end = Pipe()
        with worker_end, self._lock:  # the worker expects the descriptor directly after the command
            self._connection.send(("fork", None))
            send_handle(self._connection, worker_end.fileno(), self.pid)
        return WorkerSession(client_end)

    def close(self) -> None:
        with self._lock:
            self._connection.close()


def _kill_process_group(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class WorkerForkServer:
    """A worker without a game, started on first use and forked per episode, so that imports run once."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None
        self._lock = threading.RLock()

    def create_session(self) -> WorkerSession:
        with self._lock:
            if not self.process or self.process.poll() is not None:
                self._start_process()
            return self._server_session.fork()

    def _start_process(self) -> None:
        if not importlib.util.find_spec("alfworld"):
            raise InputError("ALFWorld is not installed: run `pip install 'experience-tuning[alfworld]'`")
        self.close()
        client_end, worker_end = Pipe()
        with worker_end:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "pipeline.envs.alfworld.worker", str(worker_end.fileno())],
                pass_fds=[worker_end.fileno()],
                env=os.environ
                | {"PYTHONHASHSEED": "0"},  # the planner's input depends on set iteration order
                start_new_session=True,
            )
        self._server_session = WorkerSession(client_end, self.process.pid)
        self._finalizer = weakref.finalize(self, _kill_process_group, self.process)

    def close(self) -> None:
        with self._lock:
            if self.process:
                self._server_session.close()
                self._finalizer()
            self.process = None
