"""Policies, prompt renderers, the reply parser and the rollout loop."""
