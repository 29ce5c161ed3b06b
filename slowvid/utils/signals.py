"""The signals that ask a job to save and stop."""

import contextlib
import signal
from collections.abc import Iterable, Iterator

STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)


class Stopped(Exception):
    """The job ended in good order, because a signal asked it to."""

    def __init__(self, signal_number: int, outcome: str) -> None:
        super().__init__(f"Stopped by {signal.Signals(signal_number).name}: {outcome}")
        self.exit_status = 128 + signal_number


class StopRequest:
    """While it listens, a stop signal only sets `signal`, for the loops to act on between steps."""

    def __init__(self) -> None:
        self.signal = 0

    def listen(self) -> None:
        self._handlers = {number: signal.signal(number, self._note) for number in STOP_SIGNALS}

    def __enter__(self) -> "StopRequest":
        self.listen()
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: object) -> None:
        if number == self.signal == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait.
        self.signal = number


@contextlib.contextmanager
def signals_blocked(numbers: Iterable[int]) -> Iterator[None]:
    """Delay signals to this thread. Children started meanwhile begin with them blocked."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)
