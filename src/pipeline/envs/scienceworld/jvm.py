"""Runs the official simulator in a Java process, and switches it between the states of several episodes."""

import importlib.util
import weakref
from functools import partial
from pathlib import Path
from subprocess import Popen
from typing import Any

lazy from py4j.java_gateway import GatewayParameters, JavaGateway, launch_gateway
lazy from scienceworld.constants import BASEPATH, JAR_PATH

from pipeline.common.errors import InputError

JAVA_OPTIONS = [
    # The simulator's sets are ordered by identity hash, so observations, gold paths and the numbering of an
    # ambiguous action's choices change between loads. A constant hash fixes the order.
    "-XX:+UnlockExperimentalVMOptions",
    "-XX:hashCode=2",
    # Most jobs are short, and share their cores with a model.
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
]
type SimulatorState = list[Any]  # references to Java objects, not a snapshot: later steps mutate them


def _stop_process(gateway: Any, process: Popen[bytes]) -> None:
    # Otherwise each garbage-collected proxy calls the stopped process and logs an error.
    gateway._gateway_client.is_connected = False
    gateway.close()
    process.kill()
    process.wait()


class Jvm:
    """Calls the jar directly: the official wrapper takes no Java options and lists all actions on each step."""

    def __init__(self) -> None:
        if not importlib.util.find_spec("scienceworld"):
            raise InputError(
                "ScienceWorld is not installed: run `pip install 'experience-tuning[scienceworld]'`"
            )
        self.jar_path = Path(JAR_PATH)
        try:
            port, token, self.process = launch_gateway(
                classpath=JAR_PATH,
                javaopts=JAVA_OPTIONS,
                cwd=BASEPATH,
                die_on_exit=True,
                enable_auth=True,
                return_proc=True,
            )
        except (FileNotFoundError, ValueError) as error:
            raise InputError("Java did not start: ScienceWorld needs Java 11 or later on the PATH") from error
        gateway = JavaGateway(gateway_parameters=GatewayParameters(port=port, auth_token=token.decode()))
        self.close = weakref.finalize(self, _stop_process, gateway, self.process)

        java = gateway.jvm.java
        java.lang.System.setOut(java.io.PrintStream(java.io.OutputStream.nullOutputStream()))
        self._join_strings = java.lang.String.join
        self.server = gateway.jvm.scienceworld.runtime.pythonapi.PythonInterface()

        def get_scala_object(name: str) -> Any:
            return java.lang.Class.forName(f"{name}$").getField("MODULE$").get(None)

        scala_random = get_scala_object("scala.util.Random")
        rng_field = scala_random.getClass().getSuperclass().getDeclaredField("self")
        rng_field.setAccessible(True)
        self._replace_rng = lambda: rng_field.set(scala_random, java.util.Random())
        # The state is these fields of the server and two globals: the next object id and the RNG.
        fields = [(self.server, name) for name in ("agentInterface", "agent", "score", "isComplete")]
        fields.append((get_scala_object("util.UniqueIdentifier"), "count"))
        self._accessors = [(getattr(owner, name), getattr(owner, f"{name}_$eq")) for owner, name in fields]
        self._accessors.append((scala_random.self, partial(rng_field.set, scala_random)))

    def get_state(self) -> SimulatorState:
        return [getter() for getter, _ in self._accessors]

    def set_state(self, state: SimulatorState) -> None:
        for (_, setter), value in zip(self._accessors, state, strict=True):
            setter(value)

    def load_task(
        self, task_type: str, variation: int, simplifications: str, gold_path: bool = False
    ) -> None:
        self._replace_rng()  # loading seeds the RNG, and the current one may belong to a cached state
        if error := self.server.load(task_type, variation, simplifications, gold_path):
            raise RuntimeError(error)

    def fetch_strings(self, java_list: Any) -> list[str]:
        """Transfer a Java list in one call; iterating over it takes one call per item."""
        return self._join_strings("\n", java_list).splitlines()
