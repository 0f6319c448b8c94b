"""Expected failures. Each message gives the cause and the remedy."""


class DistcatError(Exception):
    """A failure that distcat foresaw. The command prints it without a traceback and exits with `exit_status`."""

    exit_status = 1


class UsageError(DistcatError, ValueError):
    """A wrong call or setting."""

    exit_status = 2


class Cancelled(DistcatError):
    """The job was told to stop, by `distcat cancel`."""

    exit_status = 3
