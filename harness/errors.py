"""The exceptions that the harness raises."""


class HarnessError(Exception):
    """Base of every error of the harness. The message gives the cause and the remedy."""


class UsageError(HarnessError):
    """An argument cannot be used as it was given."""


class DataError(HarnessError):
    """A scenario's data set is missing or damaged."""
