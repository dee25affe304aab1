class RunError(Exception):
    """A run cannot be found or read. The message is for the user."""


class NoRunYet(RunError):
    """Nothing matches, though something may once a job starts."""
