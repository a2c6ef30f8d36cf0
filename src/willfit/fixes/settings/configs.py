"""Finds each value's place in a YAML, JSON, TOML, `key = value` or shell file."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from willfit.fixes.settings.literals import FileEntry
from willfit.fixes.settings.text_files import TextFile, lines_of
from willfit.protocol.records.setting_sources import Value

_STRING = r""""(?:[^"\\\r\n]|\\.)*"|'[^'\r\n]*'"""
_JSON_COMMENT = re.compile(r'"(?:[^"\\]|\\.)*"|(//[^\r\n]*|/\*.*?\*/)', re.S)
_NOT_FOR_YAML = re.compile("[\x00-\x09\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff]")
_SECTION = re.compile(r"\s*\[+\s*([^\]]+?)\s*\]+\s*(?:[#;].*)?")
_PAIR = re.compile(
    rf"""\s*(?:export\s+)?["']?([\w./-]+)["']?\s*[=:]\s*({_STRING}|\S.*?)(?:\s*#.*|\s+;.*|\s*)"""
)
_LIST_ITEM = re.compile(r"[^\s,\[\]()]+")
_INLINE_PAIR = re.compile(rf"([\w.-]+)\s*=\s*({_STRING}|[^\s,{{}}\[\]]+)")
_IN_SHELL = re.compile(
    rf"""(?<!\S)(?:--([\w.-]+)[= ]\s*|([A-Za-z_][\w.]*)=(?:"?\$\{{\w+:-)?)"""
    rf"""(?![-$\\])({_STRING}|[\w./+-]+)(?=[\s;}}]|$)"""
)
_LONGEST_LINE = 2000
_MOST_ALIKE = 4


def config_entries(file: TextFile) -> list[FileEntry]:
    name = file.path.lower()
    if name.endswith((".sh", ".bash", ".slurm", ".sbatch")) or file.text.startswith("#!"):
        return list(_shell_entries(file.text))
    is_json = name.endswith((".json", ".jsonc", ".json5")) or file.text.lstrip().startswith("{")
    if is_json or name.endswith((".yaml", ".yml")):
        text = _JSON_COMMENT.sub(_blank_comment, file.text) if is_json else file.text
        return _tree_entries(text)
    return list(_line_entries(file.text))


def _blank_comment(match: re.Match[str]) -> str:
    return re.sub(r"[^\r\n]", " ", match[0]) if match[1] else match[0]


def _tree_entries(text: str) -> list[FileEntry]:
    """JSON is YAML too. Tabs and the like become spaces, which moves nothing."""
    try:
        roots = list(yaml.compose_all(_NOT_FOR_YAML.sub(" ", text), yaml.SafeLoader))
        seen: set[int] = set()
        return [entry for root in roots for entry in _walk(root, "", text, seen)]
    except (yaml.YAMLError, RecursionError, ValueError):
        return []


def _walk(node: Any, name: str, text: str, seen: set[int]) -> Iterator[FileEntry]:
    if id(node) in seen:  # an alias, which changes with its anchor
        return
    seen.add(id(node))
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode):
                inner = name if key.value == "<<" else f"{name}.{key.value}".lstrip(".")
                yield from _walk(value, inner, text, seen)
    elif isinstance(node, yaml.SequenceNode):
        scalars = [item.value for item in node.value if isinstance(item, yaml.ScalarNode)]
        if not scalars or _are_one_number(scalars):
            for index, item in enumerate(node.value):
                yield from _walk(item, name if scalars else f"{name}.{index}", text, seen)
    elif name and node.value and node.style in (None, "'", '"'):
        # Its start lies before any anchor or tag.
        raw, end = f"{node.style or ''}{node.value}{node.style or ''}", node.end_mark.index
        if text[end - len(raw) : end] == raw and not node.tag.endswith(":null"):
            yield FileEntry(name, end - len(raw), end)


def with_new_key(text: str, keys: Sequence[str], value: Value) -> str:
    """Of YAML or JSON. It is the same text if the key is there, or has no sure place."""
    try:
        node = yaml.compose(_NOT_FOR_YAML.sub(" ", text), yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError, ValueError):
        return text
    while isinstance(node, yaml.MappingNode) and keys:
        inner = {key.value: each for key, each in node.value if isinstance(key, yaml.ScalarNode)}
        if keys[0] not in inner:
            return _with_first_entry(text, node, keys, value)
        node, keys = inner[keys[0]], keys[1:]
    return text


def _with_first_entry(text: str, mapping: Any, keys: Sequence[str], value: Value) -> str:
    at = mapping.value[0][0].start_mark.index if mapping.value else mapping.end_mark.index - 1
    indent = text[text.rfind("\n", 0, at) + 1 : at]
    next_line = ("\r\n" if "\r\n" in text else "\n") + indent
    if mapping.flow_style:
        nested: object = value
        for key in reversed(keys):
            nested = {key: nested}
        ending = f",{next_line if indent.isspace() else ' '}" if mapping.value else ""
        return text[:at] + json.dumps(nested)[1:-1] + ending + text[at:]
    if indent.strip() or not all(key.isidentifier() for key in keys):
        return text
    lines = [f"{'  ' * depth}{key}:" for depth, key in enumerate(keys)]
    return f"{text[:at]}{next_line.join(lines)} {json.dumps(value)}{next_line}{text[at:]}"


def _are_one_number(items: list[str]) -> bool:
    """Such as both sides of an image."""
    return len(items) <= _MOST_ALIKE and len(set(items)) == 1 and items[0].isdecimal()


def _lines_with_offsets(text: str) -> Iterator[tuple[int, str]]:
    offset = 0
    for line in lines_of(text):
        if len(line) <= _LONGEST_LINE:
            yield offset, line.rstrip("\r\n")
        offset += len(line)


def _line_entries(text: str) -> Iterator[FileEntry]:
    section, in_string = "", False
    for offset, line in _lines_with_offsets(text):
        toggles = bool(len(re.findall("\"{3}|'{3}", line)) % 2)
        in_string ^= toggles
        if in_string or toggles:
            continue
        if header := _SECTION.fullmatch(line):
            section = header[1] + "."
        elif pair := _PAIR.fullmatch(line):
            yield from _value_entries(section + pair[1], pair[2], offset + pair.start(2))


def _value_entries(name: str, value: str, start: int) -> Iterator[FileEntry]:
    if value.startswith("{"):
        for pair in _INLINE_PAIR.finditer(value):
            yield FileEntry(f"{name}.{pair[1]}", start + pair.start(2), start + pair.end(2))
    elif not value.startswith(("[", "(", "#")):
        yield FileEntry(name, start, start + len(value))
    elif not value.startswith("#") and _are_one_number(_LIST_ITEM.findall(value)):
        for item in _LIST_ITEM.finditer(value):
            yield FileEntry(name, start + item.start(), start + item.end())


def _shell_entries(text: str) -> Iterator[FileEntry]:
    for offset, line in _lines_with_offsets(text):
        for found in _IN_SHELL.finditer(re.split(r"(?<!\S)#", line)[0]):
            yield FileEntry(found[1] or found[2], offset + found.start(3), offset + found.end(3))
