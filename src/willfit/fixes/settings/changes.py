"""Turns changed settings into a command, edited files and words."""

from willfit.fixes.settings.configs import with_new_key
from willfit.fixes.settings.literals import spell_like
from willfit.fixes.settings.setting import (
    Changes,
    InCaches,
    InEnvironment,
    InFile,
    InImages,
    InWord,
    NewKey,
    NewKeyword,
    OnCommand,
    Setting,
)
from willfit.fixes.settings.text_files import TextFile
from willfit.launch import Variation
from willfit.probe.settings.images import shrunk
from willfit.protocol.records.setting_sources import Flag, Value


def changed_command(command: list[str], changes: Changes) -> list[str]:
    # Each word becomes a list, so that places stay where they are while words come and go.
    slots = [[word] for word in command] + [[]]
    variables = []
    for setting, value in changes.items():
        if isinstance(setting.home, OnCommand):
            _set_flag(slots, command, setting.home, value)
        elif isinstance(setting.home, InWord):
            word, start = command[setting.home.index], setting.home.start
            text = value if isinstance(value, str) else spell_like(word[start:], value)
            slots[setting.home.index][0] = word[:start] + text
        elif isinstance(setting.home, InEnvironment):
            variables.append(f"{setting.home.variable}={value}")
    return ["env"] * bool(variables) + variables + [word for slot in slots for word in slot]


def _set_flag(slots: list[list[str]], command: list[str], home: OnCommand, value: Value) -> None:
    flag, first = home.flag, len(command) - home.parser.words
    end = command.index("--", first) if "--" in command[first:] else len(command)
    spellings = {*flag.spellings, *flag.off}
    given = [i for i in range(first, end) if command[i].lstrip("+").partition("=")[0] in spellings]
    if flag.style == "switch":
        for index in given:
            slots[index].remove(command[index])
        words = (flag.spellings if value else flag.off)[-1:]
        words = [] if given and value == flag.default else words
    elif given:
        _replace_value(slots, command, given[-1], home, value)
        return
    else:
        words = _spell(flag, max(flag.spellings, key=len), _text(value, home))
    if home.parser.is_last:
        slots[-1] += words
    else:
        slots[first - 1] += words


def _replace_value(
    slots: list[list[str]], command: list[str], index: int, home: OnCommand, value: Value
) -> None:
    spelling, is_joined, _ = command[index].partition("=")
    following = command[index + 1 : index + 1 + home.flag.repeats]
    stands_alone = not following or following[0].startswith("--")
    if is_joined or stands_alone or (home.parser.kind == "absl" and isinstance(value, bool)):
        slots[index][0] = f"{spelling}={_text(value, home)}"
    else:
        for offset in range(len(following)):
            slots[index + 1 + offset][0] = _text(value, home)


def _spell(flag: Flag, spelling: str, text: str) -> list[str]:
    if flag.style == "joined" or (text.startswith("-") and flag.repeats == 1):
        return [f"{spelling}={text}"]
    return [spelling, *[text] * flag.repeats]


def _text(value: Value, home: OnCommand) -> str:
    has_grammar = home.parser.kind in ("hydra", "fire")
    return spell_like("", value) if has_grammar and isinstance(value, str) else str(value)


def can_take(setting: Setting, value: Value) -> bool:
    """A switch may have no word for one of its states."""
    if isinstance(setting.home, OnCommand) and setting.home.flag.style == "switch":
        flag = setting.home.flag
        has_word = flag.spellings if value else flag.off
        return isinstance(value, bool) and bool(has_word or value == flag.default)
    return True


def edited_files(changes: Changes) -> dict[TextFile, str]:
    homes = [(each.home, value) for each, value in changes.items() if isinstance(each.home, InFile)]
    texts = {home.file: home.file.text for home, _ in homes}
    edits = {(span, _new_text(h, span, value), h.file) for h, value in homes for span in h.spans}
    for (start, end), new, file in sorted(edits, key=lambda edit: edit[:2], reverse=True):
        texts[file] = texts[file][:start] + new + texts[file][end:]
    for home, value in homes:
        if isinstance(home, NewKey):
            texts[home.file] = with_new_key(texts[home.file], home.keys, value)
    return texts


def _new_text(home: InFile, span: tuple[int, int], value: Value) -> str:
    if isinstance(home, NewKeyword):
        return f"{home.before}{value!r}{home.after}"
    return spell_like(home.file.text[slice(*span)], value)


def variation_for(changes: Changes) -> Variation:
    files: dict[str, bytes | None] = {
        file.path: file.encode(text) for file, text in edited_files(changes).items()
    }
    side = 0
    for setting, value in changes.items():
        if isinstance(setting.home, InCaches):
            files.update(dict.fromkeys(setting.home.paths))
        elif isinstance(setting.home, InImages):
            side = int(value)
    return Variation(files, side)


def describe(setting: Setting, value: Value) -> str:
    home = setting.home
    if isinstance(home, InImages):
        width, height = shrunk(home.width, home.height, int(value))
        return f"resize the images from {home.width}x{home.height} to {width}x{height}"
    if isinstance(home, InCaches):
        return f"move {setting.where} away, so that the sizes that you have set take effect"
    if isinstance(home, InEnvironment):
        return f"{home.variable}={value}"
    place = f" in {setting.where}" if isinstance(home, InFile) else ""
    if setting.is_absent:
        return f"{setting.name} from its default of {setting.value} to {value}{place}"
    return f"{setting.name} from {setting.value} to {value}{place}"
