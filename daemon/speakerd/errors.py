"""The error that users are meant to read."""


class InputError(Exception):
    """Something given to speakerd cannot be used. The message is one line that names the cause."""
