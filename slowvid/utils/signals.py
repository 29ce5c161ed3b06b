"""The signals that ask a job to save and stop."""

import contextlib
import signal
from collections.abc import Iterable, Iterator

STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)


class Stopped(Exception):
    """Raised when a job ends cleanly because a signal asked it to stop."""

    def __init__(self, signal_number: int, outcome: str) -> None:
        super().__init__(f"Stopped by {signal.Signals(signal_number).name}: {outcome}")
        self.exit_status = 128 + signal_number


class StopRequest:
    """Catches the stop signals, so that the loops can save and stop between steps.

    While it listens, a stop signal only sets `signal` to the signal's number. Until then it is 0.
    """

    def __init__(self) -> None:
        self.signal = 0

    def listen(self) -> None:
        """Install the signal handlers. Leaving a `with` block restores the previous handlers."""
        self._previous_handlers = {
            number: signal.signal(number, self._on_signal) for number in STOP_SIGNALS
        }

    def __enter__(self) -> "StopRequest":
        self.listen()
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def _on_signal(self, number: int, frame: object) -> None:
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
