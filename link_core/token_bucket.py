"""A rate limit with a burst allowance."""

from dataclasses import dataclass


@dataclass
class TokenBucket:
    """Allows at most rate * (w + depth_s) in any window of w seconds, if callers spend only what it holds."""

    rate_per_s: float
    depth_s: float
    level: float
    time_ms: float = 0

    @staticmethod
    def full(rate_per_s: float, depth_s: float, time_ms: float = 0) -> "TokenBucket":
        return TokenBucket(rate_per_s, depth_s, rate_per_s * depth_s, time_ms)

    def advance(self, time_ms: float) -> None:
        elapsed_s = max(0.0, time_ms - self.time_ms) / 1000
        self.level = min(self.rate_per_s * self.depth_s, self.level + self.rate_per_s * elapsed_s)
        self.time_ms = max(self.time_ms, time_ms)

    def take(self, amount: float, time_ms: float) -> bool:
        self.advance(time_ms)
        if amount > self.level:
            return False
        self.level -= amount
        return True
