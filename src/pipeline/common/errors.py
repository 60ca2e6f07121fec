"""The error that users see without a traceback."""


class InputError(ValueError):
    """Bad input: a config, a file or a command. The message names the file, the location and the cause."""
