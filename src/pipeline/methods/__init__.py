"""One file per method: experience in, training examples or a memory out."""
