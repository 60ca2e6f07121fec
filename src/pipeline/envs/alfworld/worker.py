"""Runs ALFWorld's engine in a separate process. The engine cannot copy a game, but the process can fork."""

import contextlib
import os
import signal
import sys
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any

from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
from textworld import EnvInfos
from textworld.envs import PddlEnv


def _build_response(state: Any) -> tuple[str, list[str], bool]:
    return state.feedback.strip(), state["admissible_commands"], bool(state["won"])


def _handle_request(game: Any, command: str, argument: Any) -> Any:
    if command == "step":
        return _build_response(game.step(argument)[0])
    game.load(argument)
    if command == "load":
        return _build_response(game.reset())
    game.request_infos.extras.append("walkthrough")
    return game.reset()["extra.walkthrough"]


def serve_requests(connection: Connection) -> None:
    """Serve until the client disconnects. A forked child serves the connection sent with the `fork` command."""
    game = AlfredDemangler(PddlEnv(EnvInfos(won=True, admissible_commands=True)))
    response: Any
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            command, argument = connection.recv()
            if command == "fork":
                child_connection = Connection(recv_handle(connection))
                if os.fork():
                    child_connection.close()
                    continue
                connection.close()
                connection, response = child_connection, os.getpid()
            else:
                try:
                    response = _handle_request(game, command, argument)
                except Exception as error:
                    response = RuntimeError(f"{type(error).__name__}: {error}")
            connection.send(response)
    # Children may outlive this game, and some containers do not reap orphans.
    with contextlib.suppress(ChildProcessError):
        os.wait()


if __name__ == "__main__":
    serve_requests(Connection(int(sys.argv[1])))
    os._exit(0)  # there is nothing to clean up, and interpreter shutdown takes longer than a step
