"""As `act`, and `think[...]` is an action that counts toward the step limit."""

from pipeline.methods.act import Act


class React(Act):
    agent_defaults = {**Act.agent_defaults, "thinks": True}


METHOD = React
