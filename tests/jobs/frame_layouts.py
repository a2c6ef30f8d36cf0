"""The probe reads a loop's iterator from CPython's stack. This runs on any Python."""

import contextlib
import sys
import weakref

from probe_modules import load

frames = load("probe.runtime.frames")


def seen(lines_up):
    frame = sys._getframe(1)
    line = frame.f_lineno - lines_up
    return frames.loop_iterator(frame, range(line, line + 1))


def plain(outer, inner):
    for _ in outer:
        for _ in inner:
            assert (seen(2), seen(1)) == (outer, inner)


def guarded(outer, inner):
    captured = 1
    with contextlib.nullcontext(), contextlib.nullcontext():
        try:
            for _ in outer:
                with contextlib.suppress(KeyError):
                    for _ in [inner for _ in range(captured)][0]:  # noqa: RUF015
                        assert (seen(3), seen(1)) == (outer, inner)
        finally:
            (lambda: (captured, outer))()


def generator(outer, inner):
    while True:
        for _ in outer:
            assert seen(1) is outer
            yield
            for _ in inner:
                assert seen(1) is inner
        return


def replaced():
    items = []
    for item in iter([1, 2, 3]):
        items.append(item)
    return items


def replace(frame, event, _):
    header = replaced.__code__.co_firstlineno + 2
    if event == "line" and frame.f_lineno == header and frame.f_locals["items"] == [1]:
        frames.replace_loop_iterator(frame, range(header, header + 1), iter([8, 9]))
    return replace if frame.f_code is replaced.__code__ else None


class Thing:
    pass


def changed():
    count, thing = 1, Thing()
    reference = weakref.ref(thing)
    count += 0  # the trace function sets it here
    del thing
    return count, reference()


def trace(frame, event, _):
    if event == "line" and frame.f_lineno == changed.__code__.co_firstlineno + 3:
        with frames.variables_of(frame) as names:
            names["count"] = 7
    return trace if frame.f_code is changed.__code__ else None


for function in plain, guarded, generator:
    list(function(iter(range(2)), iter([1, 2])) or ())
top = iter(range(2))
for _ in top:
    assert seen(1) is top
sys.settrace(trace)
assert changed() == (7, None)
sys.settrace(replace)
assert replaced() == [1, 8, 9]
print("all found")
