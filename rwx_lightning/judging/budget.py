"""A limit on the tokens that a run may spend at an endpoint."""

import threading


class TokenBudget:
    """Each request reserves the most that it may cost, so that concurrent requests cannot overspend together."""

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._committed = 0  # Tokens that are spent, or reserved by a request in flight.
        self._lock = threading.Lock()

    def reserve(self, tokens: int) -> bool:
        """Returns False, and reserves nothing, if too few tokens are left."""
        with self._lock:
            if self._limit is not None and self._committed + tokens > self._limit:
                return False
            self._committed += tokens
            return True

    def settle(self, reserved: int, spent: int) -> None:
        """Replace a reservation by what its request really cost."""
        with self._lock:
            self._committed += spent - reserved
