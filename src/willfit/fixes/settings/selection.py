"""Applies the user's --vary and --keep to the settings that were found."""

from collections.abc import Sequence
from difflib import get_close_matches

from willfit.errors import UsageError
from willfit.fixes.result import UntriedSetting
from willfit.fixes.settings.literals import parse_literal
from willfit.fixes.settings.setting import Setting, key_of
from willfit.protocol.records.setting_sources import Value

_MOST_VALUES = 16
Wish = tuple[str, list[Value]]


def parse_wishes(vary: Sequence[str]) -> list[Wish]:
    wishes = []
    for text in vary:
        name, has_values, listed = text.partition("=")
        words = [word.strip() for word in listed.split(",")] if has_values else []
        if not key_of(name) or not all(words) or len(words) > _MOST_VALUES:
            raise UsageError(
                f"--vary takes NAME, or NAME=VALUE,VALUE with up to {_MOST_VALUES} values; "
                f"not {text!r}."
            )
        wishes.append((name.strip(), [_value(word) for word in words]))
    return wishes


def _value(word: str) -> Value:
    value = parse_literal(word)
    return word if isinstance(value, bool) and word.lower() not in ("true", "false") else value


def choose(
    settings: list[Setting], wishes: list[Wish], keep: Sequence[str]
) -> tuple[list[Setting], dict[Setting, list[Value]], list[UntriedSetting]]:
    """Those that may be changed; of those, the ones asked for, with any values; and the rest."""
    untried = [
        UntriedSetting(name, "", _not_found(name, settings))
        for name in (*keep, *(name for name, _ in wishes))
        if not any(setting.is_called(name) for setting in settings)
    ]
    free = []
    for setting in settings:
        is_wanted = any(setting.is_called(name) for name, _ in wishes)
        if any(map(setting.is_called, keep)) and not is_wanted:
            untried.append(UntriedSetting(setting.name, setting.where, "kept, as asked"))
        else:
            free.append(setting)
    wanted = {each: values for name, values in wishes for each in free if each.is_called(name)}
    return free, wanted, untried


def _not_found(name: str, settings: list[Setting]) -> str:
    close = get_close_matches(key_of(name), [setting.key for setting in settings], n=1, cutoff=0.75)
    hint = f"; did you mean {close[0]}?" if close else ""
    return f"never read: this job has no setting of that name{hint}"
