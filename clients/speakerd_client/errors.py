"""What the client raises."""


class DaemonError(Exception):
    """The daemon refused a request. The message says why."""


class NoDaemonError(DaemonError):
    """The daemon is not there, or went away."""
