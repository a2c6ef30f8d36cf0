"""The probe moves iterators on by writing to CPython's memory. This runs on any Python."""

from itertools import count, islice

from probe_modules import load

LoopIterator = load("probe.cover.jump.iterators").LoopIterator

# How to make each, and how many items it has.
ITERATORS = {
    "range": (lambda: iter(range(5, 905, 3)), 300),
    "list": (lambda: iter(list(range(300))), 300),
    "tuple": (lambda: iter(tuple(range(300))), 300),
    "count": (lambda: count(7), None),
    "enumerate": (lambda: enumerate(range(300), 11), 300),
    "endless enumerate": (lambda: enumerate(count()), None),
    "slice": (lambda: islice(range(1000), 300), 300),
    "late slice": (lambda: islice(count(), 20, 320), 300),
    "endless slice": (lambda: islice(count(), 20, None), None),
    "zip": (lambda: zip(range(300), count(2)), 300),
    "map": (lambda: map(abs, range(300)), 300),
    "nested": (lambda: enumerate(islice(enumerate(count(4), 9), 300)), 300),
}


def take(iterator, number):
    return list(islice(iterator, number))


for name, (make, length) in ITERATORS.items():
    moved, drawn = make(), make()
    take(moved, 3)
    loop = LoopIterator(moved)
    assert loop.hidden_parts() == [], name
    assert loop.room() == (length and length - 3 - 1), name  # the last item is always run
    before = loop.places()
    loop.pass_blindly(200)
    assert loop.places() != before, name
    assert loop.room() == (length and length - 203 - 1), name
    take(drawn, 203)
    assert take(moved, 500) == take(drawn, 500) != [], name

strided = islice(range(1000), 0, 900, 3)
next(strided)
assert LoopIterator(strided).room() == 0
print("all found")
