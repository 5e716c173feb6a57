"""The exceptions that the harness raises."""

#: The remedy wherever runs get in each other's way, or in the user's.
OWN_FOLDER = (
    "Give each run a private view of the working folder with --isolate, point the script's "
    "output at {dir}, or start it there with --cwd {dir}"
)


class HarnessError(Exception):
    """Base of every error of the harness. The message gives the cause and the remedy."""


class UsageError(HarnessError):
    """An argument cannot be used as it was given."""


class NothingChosen(UsageError):
    """A pattern of `only` matches nothing."""


class NoSteps(UsageError):
    """A file is readable text, and no log."""


class DataError(HarnessError):
    """A scenario's data set is missing or damaged."""


class TraceError(HarnessError):
    """A folder holds no trace that this version can read."""


class NoVerdict(HarnessError):
    """A run gave too little evidence to judge. The checks turn this into `inconclusive`."""
