"""The one exception that the commands print without a traceback."""


class UserError(Exception):
    """A problem that the user can fix. The message names the cause, the file or key, and the remedy."""
