"""The sites that the card answers by itself: see virtual/c/frameworks/torch_sites.c.

It asks again at each new step, call of a model, backward pass and thread. What it answered in
between reaches the probe as one batch.
"""

from __future__ import annotations

import _thread
import ctypes
import os
from array import array
from typing import Any, Callable, Hashable, Iterable

from ...runtime.session import Session
from ...runtime.stack_layout import describe_stack
from ..steps import Requests
from .landmarks import MODULE_CALL

_MOST_UNHEARD = 4096
_WORDS_OF_NODE = 8  # among which its number lies


class _Shortcut(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int64) for name in ("is_open", "context", "word_of_node", "unheard")
    )


class KnownSites:
    def __init__(self, session: Session, on_requests: Callable[[Requests], None]) -> None:
        self._library, self._on_requests = session.library, on_requests
        self._shortcut = _Shortcut.in_dll(session.library, "willfit_shortcut")
        self._columns = (ctypes.c_int64 * _MOST_UNHEARD * 3)()
        self._asker = 0, False
        self._era = self._pauses = 0
        self._module_numbers, self._module_names = {"": 0}, [""]
        self._words_of_node = set(range(1, _WORDS_OF_NODE))
        self.hears_each: Callable[[], bool] = lambda: False
        session.library.willfit_current_node.restype = ctypes.c_size_t
        session.library.willfit_give_nodes.restype = ctypes.c_bool
        session.library.willfit_give_nodes.argtypes = ctypes.c_uint64, ctypes.c_int
        session.library.willfit_module_of.argtypes = (ctypes.c_uint64,)
        describe_stack(session.library, MODULE_CALL)
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._library.willfit_reset_sites_in_child()
        self.forget()

    def forget(self) -> None:
        self._era += 1
        self._shortcut.context += 1

    def depend_on(self, context: Hashable) -> None:
        """Whatever decides a site, but the stack, its module and autograd's state."""
        self._shortcut.context = hash((self._era, context))

    def remember(self, site: int, module: str, may_begin_step: bool, is_backward: bool) -> None:
        """For the request that is being answered. With no site, the like of it is asked again."""
        self._asker = _thread.get_ident(), is_backward
        self._library.willfit_remember_site(site, self._number_of(module), may_begin_step)

    def begin_steps_at(self, sites: Iterable[int]) -> None:
        given = array("i", sites)
        address, count = given.buffer_info()
        self._library.willfit_set_step_sites(ctypes.c_void_p(address), ctypes.c_size_t(count))

    def catch_up(self) -> None:
        if self._shortcut.unheard:
            count = self._library.willfit_take_unheard(self._columns)
            sizes, levels, sites = [column[:count] for column in self._columns]
            if count:
                self._on_requests(Requests(sizes, levels, sites, *self._asker))

    def pause(self) -> None:
        """Until `resume`, the probe is asked about each request."""
        self._pauses += 1
        self._shortcut.is_open = False
        self.catch_up()

    def resume(self) -> None:
        self._pauses -= 1
        self._shortcut.is_open = not (self._pauses or self.hears_each())

    def give_nodes(self, next_number: int, module: str) -> bool:
        """Those that autograd has made since the last request. Returns whether there are any."""
        return bool(self._library.willfit_give_nodes(next_number, self._number_of(module)))

    def module_of(self, node: Any) -> str:
        """The one that made the node which backward is in."""
        number, address = node._sequence_nr(), self._library.willfit_current_node()
        if address and len(self._words_of_node) > 1:
            words = (ctypes.c_uint64 * _WORDS_OF_NODE).from_address(address)
            self._words_of_node = {each for each in self._words_of_node if words[each] == number}
            if len(self._words_of_node) == 1:
                (self._shortcut.word_of_node,) = self._words_of_node
        return self._module_names[int(self._library.willfit_module_of(number))]

    def _number_of(self, module: str) -> int:
        if module not in self._module_numbers:
            self._module_numbers[module] = len(self._module_names)
            self._module_names.append(module)
        return self._module_numbers[module]
