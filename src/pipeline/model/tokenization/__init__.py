"""Text to token ids, and the token stream behind prompts and training examples."""
