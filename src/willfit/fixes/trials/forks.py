"""The interpreters that have the job's libraries, from which trials are forked."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import Empty, LifoQueue

from willfit.analysis.reruns import may_have_failed_on_stand_in, skipping_may_have_broken
from willfit.fixes.settings.setting import Changes, InEnvironment, InFile
from willfit.formats.capture import CardSpec
from willfit.launch import Options
from willfit.launch.warm import ColdError, WarmRun, WarmRunner


class Forks:
    def __init__(self, command: list[str], options: Options) -> None:
        self._command, self._options = command, options
        self._card: CardSpec | None = None
        self._modules: list[str] = []
        self._idle: LifoQueue[WarmRunner] = LifoQueue()

    def close(self) -> None:
        self._modules = []
        with suppress(Empty):
            while True:
                self._idle.get_nowait().close()

    def preload(self, card: CardSpec, modules: list[str]) -> None:
        """No trial may be at work. Without modules, none will be forked."""
        if card != self._card or not modules:
            self.close()
        self._card, self._modules = card, modules

    def warm_up(self) -> None:
        """One begins or goes on with its imports, while the caller does something else."""
        if self._modules:
            with self._runner() as runner:
                runner.preload(self._modules)

    def serves(self, card: CardSpec, changes: Changes) -> bool:
        homes = [setting.home for setting in changes]
        edits_shell = any(isinstance(h, InFile) and h.file.text.startswith("#!/bin") for h in homes)
        acts_at_start = any(isinstance(home, InEnvironment) for home in homes)
        return bool(self._modules) and card == self._card and not (edits_shell or acts_at_start)

    def run(self, command: list[str], options: Options) -> WarmRun | None:
        """None if the job must be started as usual."""
        try:
            with self._runner() as runner:
                forked = runner.run(command, options, self._modules)
        except ColdError:
            self._modules = []
            return None
        was_upset = skipping_may_have_broken(forked.run) and not options.itinerary
        return None if was_upset or may_have_failed_on_stand_in(forked.run) else forked

    @contextmanager
    def _runner(self) -> Iterator[WarmRunner]:
        assert self._card
        try:
            runner = self._idle.get_nowait()
        except Empty:
            runner = WarmRunner(self._command, self._card, self._options, self._modules)
        try:
            yield runner
        finally:
            self._idle.put(runner)
