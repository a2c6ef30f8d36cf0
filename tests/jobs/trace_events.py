"""Prints the events that the probe hears of an awkward function. This runs on any Python."""

import contextlib
import sys

from probe_modules import load

tracing, frames = load("probe.runtime.tracing"), load("probe.runtime.frames")
if sys.argv[1] == "settrace":
    load("probe.runtime.monitoring").free_tool = lambda: None


def numbers():
    try:
        yield from range(3)
    finally:
        unfollowed()


def unfollowed():
    return followed(1)


def followed(count):
    return 1 // count if count < 5 or count > 9 else None


def script():
    total = 0
    for number in numbers():
        with contextlib.suppress(ZeroDivisionError):
            total += followed(number)
        if number is None:
            total += 100
    while total < 4: total += 1  # fmt: skip  # noqa: E701
    for _ in numbers():
        break
    with tracing.untraced():
        followed(7)
    return total


def listener(frame, event, argument):
    tracing.hear_jumps(frame, True)
    choice = frames.choices_in(frame.f_code).get(frame.f_lasti)
    if event != "opcode" or choice:
        print(frame.f_code.co_name, frame.f_lineno, event)
    if event == "opcode" and choice and frames.stack_entry(frame, choice.depth) == 2:
        frames.replace_stack_entry(frame, choice.depth, None)
    return event != "return" or frame.f_code is numbers.__code__


def on_call(frame):
    if frame.f_code.co_name not in ("script", "numbers", "followed"):
        tracing.unfollowed.add(id(frame.f_code))
    elif frame.f_trace is None:
        tracing.listen(frame, listener)


tracing.on_call = on_call
tracing.begin()
assert tracing.is_on()
assert (sys.gettrace() is None) == (sys.argv[1] != "settrace" and hasattr(sys, "monitoring"))
print([script() for _ in range(30)])
tracing.on_call = None
tracing.end()
