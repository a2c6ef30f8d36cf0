"""The card reads CPython's stack by itself. This runs on any Python."""

import ctypes
import sys

from probe_modules import SOURCE, load

card = ctypes.CDLL(str(SOURCE / "virtual/libwillfit.so"))  # which lets go of the GIL


class Stack(ctypes.Structure):
    _fields_ = (("print", ctypes.c_uint64), ("module", ctypes.c_size_t), ("is_new", ctypes.c_bool))


def read():
    stack = Stack()
    card.willfit_read_stack(ctypes.byref(stack))
    return stack.print, stack.module, stack.is_new


def call(module, then):
    return then(sys._getframe())


def mark_and_read(frame):
    frame.f_trace_lines = False
    return read()


def generator():
    while True:
        yield read()


assert read() == (0, 0, False)
assert load("probe.runtime.stack_layout").describe_stack(card, call.__code__)
assert read()[1:] == (0, False)
assert read()[0] != read()[0] != 0

# A place may read in two ways, before and after the interpreter has specialised it.
items = generator()
for way in read, lambda: next(items), lambda: next(iter(read, None)):
    assert len({way() for _ in range(500)}) <= 4

outer, inner = object(), object()
assert call(outer, lambda _: read())[1:] == (id(outer), True)
assert call(outer, mark_and_read)[1:] == (id(outer), False)
assert call(outer, lambda _: call(inner, mark_and_read))[1:] == (id(inner), True)
print("all found")
