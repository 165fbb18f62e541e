"""The subcommands of `metaroce` that are written in Python."""


class Error(Exception):
    """A failure that the user is told of in one line."""
