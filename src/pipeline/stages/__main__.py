"""The command that every stage's rule runs."""

import argparse

from pipeline.stages.fork_server import dispatch_job
from pipeline.stages.job import JobRequest

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("marker", help="the job's output in the result store")
parser.add_argument("--log", required=True)
parser.add_argument("--gpu-count", type=int, default=0)
parser.add_argument("--thread-count", type=int, default=0)
dispatch_job(JobRequest(**vars(parser.parse_args())))
