"""A method plug-in whose jobs fail or hang on request, through a file that is no input of theirs."""

import time
from pathlib import Path

from pipeline.methods.baseline import Baseline
from pipeline.methods.il import Imitation


def interrupt_if_requested():
    if Path("fail").exists():
        raise RuntimeError("requested failure")
    while Path("hang").exists():
        Path("hanging").touch()
        time.sleep(0.05)


class InterruptibleBaseline(Baseline):
    def run_script(self, env, goal, max_steps):
        interrupt_if_requested()
        return super().run_script(env, goal, max_steps)


class InterruptibleImitation(Imitation):
    def evaluate(self, context, experience, goals):
        interrupt_if_requested()
        return super().evaluate(context, experience, goals)
