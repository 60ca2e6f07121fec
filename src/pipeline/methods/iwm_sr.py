"""World modeling, then self-reflection instead of plain imitation. The paper tests each separately."""

from pipeline.methods.iwm import WorldModel
from pipeline.methods.sr import SelfReflection


class WorldModelThenReflection(WorldModel, SelfReflection):
    k: int = 3


METHOD = WorldModelThenReflection
