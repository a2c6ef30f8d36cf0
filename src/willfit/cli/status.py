"""The line that shows a verb's progress in a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from willfit.cli.shared import make_console
from willfit.reports.text import plain

News = TypeVar("News")


@contextmanager
def status_line(
    describe: Callable[[News], str], wanted: bool = True
) -> Iterator[Callable[[News], None] | None]:
    """Gives the callback for progress, if there is a terminal to show it in."""
    console = make_console(stderr=True)
    if not wanted or not console.is_terminal:
        yield None
        return
    with console.status("starting") as status:
        yield lambda news: status.update(plain(describe(news)))
