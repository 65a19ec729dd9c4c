"""The time as a worker is told it, and timers that run on it."""

from typing import NamedTuple


class Clock(NamedTuple):
    wall: int  # nanoseconds since the epoch
    steady: float  # seconds on a clock that is never set


class Every:
    """Tells when something that recurs is due. Without `since`, it is first due at once."""

    def __init__(self, seconds: float, since: float = float("-inf")) -> None:
        self._seconds, self._last = seconds, since

    def is_due(self, now: float) -> bool:
        if is_due := now - self._last >= self._seconds:
            self._last = now
        return is_due
