"""A one-node Slurm on loopback, with all its state in one directory. Needs root and Debian's packages."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

# The node claims more memory than it has, and a GPU that is only a device file.
CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={directory}/munge.socket
SlurmUser=root
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
JobCompType=jobcomp/filetxt
JobCompLoc={directory}/jobs.txt
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=1 RealMemory=256000 Gres=gpu:1
PartitionName=main Nodes=ALL Default=YES State=UP
"""

# The executor plugin drops SLURM_CONF before it calls srun. This puts it back, and notes the job's GPUs.
# It also fails the first job, so that one is retried.
SRUN = """\
#!/bin/sh
echo "$CUDA_VISIBLE_DEVICES" >> {directory}/gpus.txt
[ "$SLURM_JOB_ID" != 1 ] || exit 1
SLURM_CONF={directory}/slurm.conf exec {srun} "$@"
"""


def wait_until(predicate, message):
    for _ in range(120):
        if predicate():
            return
        time.sleep(0.5)
    raise TimeoutError(message)


@contextmanager
def run_one_node_slurm(directory):
    """Yields the environment variables that lead Slurm's commands to it."""
    host = socket.gethostname().partition(".")[0]
    # Slurm's daemons listen where the host's name points.
    assert socket.gethostbyname(host) == "127.0.0.1", f"{host} must be a name of 127.0.0.1"
    directory.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        ports = [server.getsockname()[1] for server in (one, other)]
    (directory / "slurm.conf").write_text(CONFIG.format(host=host, ports=ports, directory=directory))
    (directory / "gres.conf").write_text("Name=gpu File=/dev/null\n")
    (directory / "munge.key").touch(0o600)
    (directory / "munge.key").write_bytes(os.urandom(128))
    (directory / "srun").touch(0o755)
    (directory / "srun").write_text(SRUN.format(directory=directory, srun=shutil.which("srun")))
    env = {"SLURM_CONF": str(directory / "slurm.conf"), "PATH": f"{directory}:{os.environ['PATH']}"}

    def run_command(*command):
        return subprocess.run(command, env=os.environ | env, capture_output=True, text=True).stdout.strip()

    with ExitStack() as stack:

        def start_daemon(*command):
            log = stack.enter_context((directory / f"{command[0]}.log").open("w"))
            daemon = stack.enter_context(
                subprocess.Popen(command, env=os.environ | env, stdout=log, stderr=log)
            )
            stack.callback(daemon.terminate)

        files = [f"--{name}-file={directory}/munge.{name}" for name in ("key", "pid", "seed")]
        start_daemon("munged", "--foreground", "--force", f"--socket={directory}/munge.socket", *files)
        wait_until((directory / "munge.socket").exists, f"munged did not start; see {directory}")
        start_daemon("slurmctld", "-D")
        start_daemon("slurmd", "-D")
        wait_until(
            lambda: run_command("sinfo", "-h", "-o", "%T") == "idle", f"the node is not up; see {directory}"
        )
        stack.callback(wait_until, lambda: not run_command("squeue", "-h"), "jobs are still running")
        stack.callback(run_command, "scancel", "--partition=main")
        yield env


def read_finished_jobs(directory):
    lines = (directory / "jobs.txt").read_text().splitlines()
    return [dict(word.split("=", 1) for word in line.split() if "=" in word) for line in lines]
