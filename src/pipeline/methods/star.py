"""STaR, a control for self-reflection: rationales generated without alternatives or outcomes."""

from pipeline.methods.sr import Reasoned


class Star(Reasoned):
    def needs(self) -> set[str]:
        return super().needs() | {"rationales"}


METHOD = Star
