"""The one error that users are meant to see."""


class AdaptError(Exception):
    """A fault that the user can mend. The message names the cause and the remedy."""
