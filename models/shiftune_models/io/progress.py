"""Saying how far a long pass over samples is."""

import sys
import time

_QUIET_SECONDS = {True: 1, False: 10}  # on a terminal, and in a log


class Meter:
    """A quick pass shows nothing."""

    def __init__(self, is_shown: bool) -> None:
        self._is_shown, self._in_place = is_shown, sys.stderr.isatty()
        self._done, self._has_spoken = 0, False
        self._started = self._spoke = time.monotonic()

    def advance(self, count: int, total: int | None) -> None:
        self._done, now = self._done + count, time.monotonic()
        is_last = self._has_spoken and self._done == total
        if not self._is_shown or (now - self._spoke < _QUIET_SECONDS[self._in_place] and not is_last):
            return
        line = f"Read {self._done:,} samples"
        if total:
            left = (now - self._started) * (total - self._done) / self._done
            line = f"Read {self._done:,} of {total:,} samples" + f", about {left:.0f} s to go" * (
                self._done < total
            )
        self._spoke, self._has_spoken = now, True
        print(f"\r{line}\033[K" if self._in_place else f"{line}\n", end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._has_spoken and self._in_place:
            print(file=sys.stderr)
