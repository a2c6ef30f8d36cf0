"""A terminal of the job's own, like the user's but with nobody at the keyboard."""

import os
import select
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_END_OF_INPUT = b"\x04"


class Terminal:
    def __init__(self, like: int) -> None:
        import fcntl  # not on Windows, where `report` must still load this module
        import termios

        self.screen, jobs_end = os.openpty()
        self.path = os.ttyname(jobs_end)
        # Not the user's modes, which a pager or a line editor may have changed for a while.
        modes = termios.tcgetattr(jobs_end)
        modes[1] &= ~termios.OPOST  # so that lines end as the job ended them
        termios.tcsetattr(jobs_end, termios.TCSANOW, modes)
        with suppress(OSError):
            size = fcntl.ioctl(like, termios.TIOCGWINSZ, bytes(8))
            fcntl.ioctl(jobs_end, termios.TIOCSWINSZ, size)
        os.close(jobs_end)
        self._has_typed = self._was_read = False

    def close(self) -> None:
        os.close(self.screen)

    @contextmanager
    def opened(self) -> Iterator[int]:
        """Only briefly: the job's output ends when nothing has the terminal open."""
        descriptor = os.open(self.path, os.O_RDWR | os.O_NOCTTY)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def end_any_wait(self, is_idle: Callable[[], bool]) -> None:
        """An idle job may be at a prompt. A busy one may poll for a key, and must find none."""
        self._withdraw()
        if is_idle():
            self._has_typed = bool(os.write(self.screen, _END_OF_INPUT))

    def was_read(self) -> bool:
        """Since this was last asked."""
        self._withdraw()
        answer, self._was_read = self._was_read, False
        return answer

    def _withdraw(self) -> None:
        import termios

        if self._has_typed:
            self._has_typed = False
            with suppress(OSError, termios.error), self.opened() as descriptor:
                waiting = select.poll()
                waiting.register(descriptor, select.POLLIN)
                self._was_read |= not waiting.poll(0)
                termios.tcflush(descriptor, termios.TCIFLUSH)
