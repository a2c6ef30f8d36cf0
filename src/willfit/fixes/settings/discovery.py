"""Turns what the job's processes were seen to read into settings that can be changed."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import takewhile

from willfit.fixes.settings.absent import absent_settings
from willfit.fixes.settings.caches import found_caches, is_made_earlier
from willfit.fixes.settings.command_words import settings_in_words
from willfit.fixes.settings.configs import config_entries
from willfit.fixes.settings.constants import constant_entries, product_in
from willfit.fixes.settings.literals import FileEntry, parse_literal
from willfit.fixes.settings.roles import EXPANDABLE, amount_if_unset, is_about_memory, role_by_name
from willfit.fixes.settings.setting import (
    InEnvironment,
    InFile,
    InImages,
    OnCommand,
    Setting,
    key_of,
    leaf_of,
    other_side,
)
from willfit.fixes.settings.text_files import TextFile, read_text_file
from willfit.formats.journal.setting_sources import SettingSources
from willfit.protocol.packages import installed_package
from willfit.protocol.records.setting_sources import Parser, Value

_MOST_IN_CONFIG = 500  # a file with more is data
_ALLOCATOR_VARIABLES = "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"


def find_settings(
    command: list[str], processes: list[SettingSources], uses_torch: bool
) -> list[Setting]:
    flags, caches = _flags(command, processes), found_caches(command, processes)
    everywhere = frozenset(process.stage for process in processes)
    words = [replace(each, stages=everywhere) for each in settings_in_words(command, flags)]
    readers: dict[str, set[str]] = defaultdict(set)
    for process in processes:
        for path in (*process.configs, *own_sources(process)):
            readers[os.path.realpath(path)].add(process.stage)
    for script in _shell_scripts(command):
        readers[os.path.realpath(script)].update(everywhere)
    scripts = {os.path.realpath(path) for process in processes for path in _script(process)}
    in_files = [
        replace(setting, stages=frozenset(stages))
        for path, stages in readers.items()
        if not is_made_earlier(path, caches) and (file := read_text_file(path))
        for setting in (*_in_file(file, flags, path in scripts), *absent_settings(file, processes))
    ]
    named = [*flags, *words, *in_files]
    named = [
        replace(s, stands_for=amount_if_unset(s, named), is_side=bool(other_side(s, named)))
        for s in named
    ]
    return [*named, *_images(processes), *(_allocator(command) if uses_torch else ())]


def own_sources(process: SettingSources) -> list[str]:
    paths = _script(process) + [path for _, path in process.modules]
    return [path for path in paths if not installed_package(path)]


def _script(process: SettingSources) -> list[str]:
    scripts = [word for word in process.arguments[1:] if word.endswith(".py")]
    return [os.path.join(process.directory, script) for script in scripts[:1]]


def _flags(command: list[str], processes: list[SettingSources]) -> list[Setting]:
    found: dict[str, Setting] = {}
    for process in processes:
        for parser in filter(None, (_as_reached(each, command) for each in process.parsers)):
            for flag in parser.flags:
                spelling = max(flag.spellings or flag.off or [flag.name], key=len)
                value = flag.value
                if isinstance(value, str) and not flag.choices and value.isdecimal():
                    value = parse_literal(value)
                home, stages = OnCommand(flag, parser), frozenset([process.stage])
                setting = Setting(flag.name, value, spelling, home, stages, tuple(flag.choices))
                found.setdefault(spelling, setting)
    return list(found.values())


def _as_reached(parser: Parser, command: list[str]) -> Parser | None:
    """With the number of the command's own words that it got. None if more would not reach it."""
    if _reads_command(parser, command):
        return parser
    script = next(filter(None, map(read_text_file, _shell_scripts(command))), None)
    program = re.escape(os.path.basename(parser.arguments[0]))
    hands_on = rf'^[^#\n]*(?<![\w-]){program}\s.*\$\{{?@(:\d)?\}}?"?\s*$'
    if not (script and parser.is_last and re.search(hands_on, _joined(script.text), re.M)):
        return None
    pairs = zip(reversed(command), reversed(parser.arguments[1:]), strict=False)
    return parser._replace(words=len(list(takewhile(lambda pair: pair[0] == pair[1], pairs))))


def _joined(script: str) -> str:
    return re.sub(r"\\\r?\n", " ", script)


def _shell_scripts(command: list[str]) -> list[str]:
    return [word for word in command[:3] if word.endswith((".sh", ".bash", ".slurm", ".sbatch"))]


def _reads_command(parser: Parser, command: list[str]) -> bool:
    """Rather than words that a script gave it."""
    program, *words = parser.arguments
    if len(words) >= len(command) or command[len(command) - len(words) :] != words:
        return False
    before = command[-len(words) - 1]
    as_module = "/" + before.replace(".", "/")
    is_module = f"/{program}".endswith((f"{as_module}.py", f"{as_module}/__main__.py"))
    return is_module or os.path.basename(before) == os.path.basename(program)


def _in_file(file: TextFile, flags: list[Setting], is_script: bool) -> Iterator[Setting]:
    is_python = file.path.endswith(".py")
    entries = list(constant_entries(file)) if is_python else config_entries(file)
    if not is_python and len(entries) > _MOST_IN_CONFIG:
        return
    alike: dict[tuple[str, type, Value], list[FileEntry]] = defaultdict(list)
    for entry in entries:
        text = file.text[entry.start : entry.end]
        value = (is_python and product_in(text)) or parse_literal(text)
        if _is_setting(entry, value, flags):
            alike[entry.name, type(value), value].append(entry)
    for (name, _, value), group in alike.items():
        spans = tuple(sorted({(entry.start, entry.end) for entry in group}))
        where = f"{file.name}:{file.line_at(spans[0][0])}"
        is_inner = not is_script and all(entry.is_local for entry in group)
        yield Setting(name, value, where, InFile(file, spans), is_inner=is_inner)


def _is_setting(entry: FileEntry, value: Value, flags: Iterable[Setting]) -> bool:
    key = key_of(entry.name)
    if entry.is_local and not _may_be_size(key, value):
        return False
    for flag in flags:
        names = {leaf_of(key_of(name)) for name in (flag.name, *flag.spellings)}
        if leaf_of(key) in names and isinstance(flag.home, OnCommand):
            # Such a parser has read the file itself, and its flag does as well as an edit.
            reads_files = flag.home.parser.kind in ("hydra", "configargparse")
            if entry.is_default or (reads_files and flag.value == value):
                return False
    return True


def _may_be_size(key: str, value: Value) -> bool:
    is_axis = key in ("dim", "dims", "keepdim") or key.endswith(("start_dim", "end_dim"))
    may_be_small = value != 0 and re.search("batch|accum|layers", key)  # 0 starts a counter
    is_small = type(value) is int and value < 4 and not may_be_small
    return is_about_memory(role_by_name(key)) and not (is_small or (is_axis and value is True))


def _images(processes: list[SettingSources]) -> Iterator[Setting]:
    sizes = [(width, height) for process in processes for width, height in process.images]
    if sizes:
        width, height = max(sizes, key=max)
        stages = frozenset(process.stage for process in processes)  # one may read for another
        yield Setting("images", max(width, height), "the input", InImages(width, height), stages)


def _allocator(command: list[str]) -> Iterator[Setting]:
    name = next(filter(os.environ.get, _ALLOCATOR_VARIABLES), _ALLOCATOR_VARIABLES[-1])
    value = os.environ.get(name, "")
    is_chosen = EXPANDABLE.partition(":")[0] in value or "backend" in value
    if not is_chosen and not any(word.startswith(_ALLOCATOR_VARIABLES) for word in command):
        yield Setting(name, value, "the environment", InEnvironment(name))
