"""One thin entry point per rule, and the result store that they write to."""
