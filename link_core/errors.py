"""Errors by cause. Anything else that is raised is our bug."""


class SemlinkError(Exception):
    """A fault that one line of text explains to the user."""


class InputError(SemlinkError):
    """A file, setting or argument is wrong."""


class PeerError(SemlinkError):
    """The other end sent something malformed."""


class LimitError(SemlinkError):
    """A stated limit of size, count or rate was passed."""


class NotFoundError(SemlinkError):
    """The stream, moment or frame that was asked for does not exist."""


class ConflictError(SemlinkError):
    """The request is sound but clashes with the server's state: other models, or a name in use."""


class DeniedError(SemlinkError):
    """The caller lacks the right."""


class UnreachableError(SemlinkError):
    """A service did not answer."""
