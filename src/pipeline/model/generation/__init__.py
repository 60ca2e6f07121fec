"""Back ends that complete prompts: the in-process engine and a completions server."""
