"""The library's own exceptions."""


class OrtOpsError(Exception):
    """Base of every error that this library raises itself."""


class InvalidNodeError(OrtOpsError, ValueError):
    """A node's attributes, types or input shapes make no sense."""
