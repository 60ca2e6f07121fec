"""A process that imports the model libraries once, and forks for each local job.

Importing them takes longer than many jobs on a small model. CUDA and macOS do not survive a fork, so
there, and on clusters, each job imports them itself.
"""

import atexit
import gc
import importlib
import json
import os
import shutil
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from pipeline.stages.gpu_locks import list_visible_gpus
from pipeline.stages.job import JobRequest
from pipeline.stages.runner import QUIET_ENVIRONMENT, run_job

ADDRESS_VARIABLE = "EXPERIENCE_TUNING_FORK_SERVER"
PRELOADED_MODULES = [
    "transformers.models.auto.tokenization_auto",
    "peft",
    "peft.tuners.lora.bnb",
    "torch._inductor.config",
]
# Fewer page faults. glibc reads this only when a process starts.
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
SUCCESS, FAILURE = b"0", b"1"


def start_fork_server() -> None:
    """It serves until this process exits."""
    if sys.platform != "linux" or list_visible_gpus():
        return
    socket_directory = tempfile.mkdtemp()  # accessible to this user alone
    atexit.register(shutil.rmtree, socket_directory)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := str(Path(socket_directory, "jobs")))
        listener.listen()
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            env={**HUGE_PAGES, **os.environ, **QUIET_ENVIRONMENT},
        )
    atexit.register(server.kill)
    os.environ[ADDRESS_VARIABLE] = address


def dispatch_job(request: JobRequest) -> None:
    """Run a model job in the fork server if there is one, and any other job in this process."""
    if ADDRESS_VARIABLE not in os.environ or not request.thread_count:
        return run_job(request)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ[ADDRESS_VARIABLE])
        connection.sendall(json.dumps(asdict(request)).encode() + b"\n")
        if not (status := connection.recv(1)):
            sys.exit("the job was killed, perhaps for lack of memory: try fewer `--cores`")
        sys.exit(status != SUCCESS)


def _exit_after(wait_for_disconnect: Callable[[], object]) -> None:
    """No process outlives its client, even if the client was killed."""

    def watch_client() -> None:
        try:
            wait_for_disconnect()
        finally:
            os._exit(1)

    threading.Thread(target=watch_client, daemon=True).start()


class _JobHandler(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        request = JobRequest(**json.loads(self.rfile.readline()))
        _exit_after(lambda: self.connection.recv(1))
        try:
            run_job(request)
        except SystemExit:
            self.wfile.write(FAILURE)
        else:
            self.wfile.write(SUCCESS)


class _ForkServer(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    max_children = 4096


if __name__ == "__main__":
    _exit_after(lambda: os.read(0, 1))
    gc.disable()
    for module_name in PRELOADED_MODULES:
        importlib.import_module(module_name)
    gc.freeze()
    fork_server = _ForkServer("", _JobHandler, bind_and_activate=False)
    fork_server.socket = socket.socket(fileno=int(sys.argv[1]))
    fork_server.serve_forever()
