"""Who may do what: tokens, their rights, and the request rate."""

import hashlib
import time

from link_core.errors import DeniedError, InputError, LimitError
from link_core.settings import Settings
from link_core.token_bucket import TokenBucket
from link_core.user_files import read_text

VIEW, CONTROL, HEALTH = "view", "control", "health"
"""Every token has the last."""
PUBLISH = "publish"
"""Held by a token that may publish some stream."""
_MAX_CALLERS = 10_000


class UnknownTokenError(DeniedError):
    """No token was shown, or not one of ours."""


def publish_right(stream: str) -> str:
    return f"publish:{stream}"


def fingerprint(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


class Access:
    """Reads the tokens file: a token's SHA-256 and one right on each line. With no file, all is allowed."""

    def __init__(self, settings: Settings) -> None:
        self._rate = settings.limits.requests_per_s
        self._buckets: dict[str, TokenBucket] = {}
        self._rights: dict[str, set[str]] | None = None
        if (path := settings.security.tokens) is not None:
            self._rights = {}
            for number, line in enumerate(read_text(path, 2**22).splitlines(), 1):
                if line.strip() and not line.startswith("#"):
                    digest, _, right = line.strip().partition(" ")
                    if len(digest) != 64 or not (right in (VIEW, CONTROL, HEALTH) or right.startswith("publish:")):
                        raise InputError(f"{path}, line {number}: expected a SHA-256, then a right")
                    self._rights.setdefault(digest.lower(), {HEALTH}).update([right, right.partition(":")[0]])

    @property
    def open(self) -> bool:
        return self._rights is None

    def require(self, token: str, right: str) -> None:
        if self._rights is None:
            return
        rights = self._rights.get(fingerprint(token))
        if rights is None:
            raise UnknownTokenError("a valid token is needed")
        if right not in rights:
            raise DeniedError(f"this token lacks the right {right}")

    def count_request(self, caller: str) -> None:
        now_ms = time.monotonic() * 1000
        if len(self._buckets) > _MAX_CALLERS:
            self._buckets.clear()
        if not self._buckets.setdefault(caller, TokenBucket.full(self._rate, 2, now_ms)).take(1, now_ms):
            raise LimitError(f"more than {self._rate:g} requests a second")
