"""Makes an environment raise, for the tests of experience, methods and lifetimes."""


def raise_on_call(monkeypatch, env, method_name, should_raise):
    """Patch the class of `env`, so that the method raises whenever `should_raise(*arguments)` is true."""
    original = getattr(type(env), method_name)

    def call_or_raise(self, *arguments, **keywords):
        if should_raise(*arguments, *keywords.values()):
            raise RuntimeError(f"{method_name} failed")
        return original(self, *arguments, **keywords)

    monkeypatch.setattr(type(env), method_name, call_or_raise)


def raise_on_action(monkeypatch, env, text="crash"):
    raise_on_call(monkeypatch, env, "step", lambda action: text in action)
