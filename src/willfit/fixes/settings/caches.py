"""Tells the files that a program has made earlier from those that configure it."""

import os
from contextlib import suppress

from willfit.formats.journal.setting_sources import SettingSources

_WEIGHTS = (".safetensors", "pytorch_model.bin", ".index.json", "tf_model.h5", ".msgpack")


def found_caches(command: list[str], processes: list[SettingSources]) -> list[str]:
    """What the job looked for and found, and the files of the same stem that it read with them.

    Whatever the command names is an input.
    """
    named = {os.path.realpath(word.rpartition("=")[2]) for word in command if "\0" not in word}
    found = {os.path.realpath(path) for each in processes for path in each.caches} - named
    found = {path for path in found if not f"{os.getcwd()}/".startswith(f"{path}/")}
    stems = {os.path.splitext(path)[0] for path in found if os.path.isfile(path)}
    read = {os.path.realpath(path) for each in processes for path in each.configs} - named
    found |= {path for path in read if path.removesuffix(".json").removesuffix(".meta") in stems}
    return sorted(path for path in found if not any(path.startswith(f"{p}/") for p in found))


def is_made_earlier(path: str, caches: list[str]) -> bool:
    """Part of a cache, or the description of saved weights, which must go on matching them."""
    if not path.endswith(".json"):
        return False
    if any(f"{path}/".startswith(f"{cache}/") for cache in caches):
        return True
    with suppress(OSError):
        folder = os.path.dirname(path)
        is_apart = not f"{os.getcwd()}/".startswith(f"{folder}/")
        return is_apart and any(name.endswith(_WEIGHTS) for name in os.listdir(folder))
    return False
