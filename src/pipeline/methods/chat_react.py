"""As `chat_act`, with a one-sentence thought in the same reply as the action."""

from pipeline.methods.chat_act import ChatAct


class ChatReact(ChatAct):
    agent_defaults = {**ChatAct.agent_defaults, "thinks": True}


METHOD = ChatReact
