"""Describes the flags of each command-line parser, in one form."""

from __future__ import annotations

import enum
import inspect
import math
import sys
from contextlib import suppress
from functools import wraps
from typing import Any, Callable, Iterable, Iterator, Sequence

from ...protocol.records.setting_sources import Flag, FlagStyle, Parser
from ..runtime.callers import package_of, script_frames
from ..runtime.imports import ImportWatcher
from ..runtime.session import Session

_LAUNCHERS = ("accelerate", "absl", "deepspeed", "fire", "hydra", "torch")
_FRAMEWORKS = ("absl.", "jax.", "tensorflow.", "tensorboard.", "orbax.", "grain.", "chex.")


class Parsers:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._parsing: list[Any] = []

    def watch(self, imports: ImportWatcher) -> None:
        for name in "argparse", "configargparse":
            imports.watch(name, self._argparse)
        for name in "click.core", "typer._click.core":
            imports.watch(name, self._click)
        imports.watch("fire.core", self._fire)
        imports.watch("absl.flags._flagvalues", self._absl)
        imports.watch("hydra.core.utils", self._hydra)

    def _report(self, kind: str, flags: Iterable[Flag], words: list[str], is_last: bool) -> None:
        """`words` are the end of the command that the parser was given."""
        with suppress(Exception):  # an odd parser must not break the script
            if words == sys.argv[len(sys.argv) - len(words) :]:
                is_last = is_last and "--" not in words
                self._session.write(Parser(kind, list(flags), sys.argv, len(words), is_last))

    def _argparse(self, module: Any) -> None:
        original = module.ArgumentParser.parse_known_args

        @wraps(original)
        def parse(parser: Any, args: Any = None, *arguments: Any, **keywords: Any) -> Any:
            words = sys.argv[1:] if args is None else args
            words = list(words) if isinstance(words, (list, tuple)) else [""]
            # parse_args([]) asks for the defaults, whatever the command says.
            is_heeded = bool(words or args is None or self._parsing)
            is_outermost = not any(parser is each for each in self._parsing)
            self._parsing.append(parser)
            try:
                parsed = original(parser, args, *arguments, **keywords)
            finally:
                self._parsing.pop()
            if is_heeded and is_outermost and _caller() not in _LAUNCHERS:
                is_last = not any(action.nargs in ("A...", "...") for action in parser._actions)
                self._report(module.__name__, _actions(parser, parsed[0]), words, is_last)
            return parsed

        module.ArgumentParser.parse_known_args = parse

    def _click(self, module: Any) -> None:
        original = module.Command.parse_args

        @wraps(original)
        def parse(command: Any, ctx: Any, args: Any) -> Any:
            words = list(args)
            rest = original(command, ctx, args)
            self._report("click", _options(command, ctx), words, not hasattr(command, "commands"))
            return rest

        module.Command.parse_args = parse

    def _fire(self, module: Any) -> None:
        original = module._MakeParseFn

        def make_parser(function: Any, metadata: Any) -> Callable[[Any], Any]:
            parse = original(function, metadata)

            def parse_and_report(words: Any) -> Any:
                parsed = parse(words)
                self._report("fire", _parameters(function, *parsed[0]), list(words), True)
                return parsed

            return parse_and_report

        module._MakeParseFn = make_parser

    def _absl(self, module: Any) -> None:
        original = module.FlagValues.__call__

        @wraps(original)
        def parse(values: Any, argv: Any, *arguments: Any, **keywords: Any) -> Any:
            rest = original(values, argv, *arguments, **keywords)
            self._report("absl", _absl_flags(values), list(argv[1:]), True)
            return rest

        module.FlagValues.__call__ = parse

    def _hydra(self, module: Any) -> None:
        original = module.run_job

        @wraps(original)
        def run_job(*arguments: Any, **keywords: Any) -> Any:
            with suppress(Exception):
                config = sys.modules["omegaconf"].OmegaConf.to_container(keywords["config"])
                config.pop("hydra", None)
                self._report("hydra", _overrides(config, ""), sys.argv[1:], True)
            return original(*arguments, **keywords)

        module.run_job = run_job


def _caller() -> str | None:
    packages = (package_of(frame.f_code.co_filename) for frame in script_frames())
    return next((package for package in packages if package is not None), None)


def _plain(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return _plain(value.value)
    is_finite = type(value) is float and math.isfinite(value)
    return value if is_finite or type(value) in (bool, int, str) else None


def _flag(
    name: str,
    value: Any,
    spellings: Iterable[str],
    style: FlagStyle,
    choices: Any = None,
    off: Sequence[str] = (),
    default: bool = False,
) -> Flag:
    """A list of one number, such as both sides of an image, counts as that number."""
    repeats = 1
    if isinstance(value, (list, tuple)) and style == "spaced" and len(set(map(repr, value))) == 1:
        value, repeats = value[0], len(value)
    choices = [_plain(choice) for choice in list(choices or ())[:200]]
    choices = [each for each in choices if each is not None]
    return Flag(name, _plain(value), list(spellings), style, repeats, choices, off, default)


def _actions(parser: Any, namespace: Any) -> Iterator[Flag]:
    actions = [a for a in parser._actions if a.option_strings and hasattr(namespace, a.dest)]
    for name in dict.fromkeys(action.dest for action in actions):
        value, own = getattr(namespace, name), [a for a in actions if a.dest == name]
        valued = [a for a in own if a.nargs != 0 and "Append" not in type(a).__name__]
        if valued:
            yield _flag(name, value, valued[0].option_strings, "spaced", choices=valued[0].choices)
        elif isinstance(value, bool) or value is None:
            words = [(word, action.const) for action in own for word in action.option_strings]
            off = [w for w, to in words if to is False or (to is None and w.startswith("--no-"))]
            on = [word for word, to in words if word not in off and to in (True, None)]
            yield _flag(name, bool(value), on, "switch", off=off, default=bool(own[0].default))


def _options(command: Any, context: Any) -> Iterator[Flag]:
    for option in command.params:
        if option.param_type_name == "option" and option.name in context.params:
            kind = getattr(option, "type", None) or getattr(
                option, "type_descriptor", None
            )  # typer
            value, choices = context.params[option.name], getattr(kind, "choices", None)
            if option.is_flag and isinstance(value, bool):
                on, off, default = option.opts, option.secondary_opts, option.default is True
                on, off = ([], on) if default and not off else (on, off)
                yield _flag(option.name, value, on, "switch", off=off, default=default)
            elif not (option.is_flag or option.multiple or option.count):
                yield _flag(option.name, value, option.opts, "spaced", choices=choices)


def _parameters(function: Any, arguments: Any, keywords: Any) -> Iterator[Flag]:
    bound = inspect.signature(function).bind_partial(*arguments, **keywords)
    bound.apply_defaults()
    for name, value in {**bound.arguments, **keywords}.items():
        yield _flag(name, value, [f"--{name}", f"--{name.replace('_', '-')}"], "joined")


def _absl_flags(values: Any) -> Iterator[Flag]:
    for module, flags in values.flags_by_module_dict().items():
        for flag in () if module.startswith(_FRAMEWORKS) else flags:
            choices = getattr(flag.parser, "enum_values", None)
            yield _flag(flag.name, flag.value, [f"--{flag.name}"], "joined", choices=choices)


def _overrides(config: dict[Any, Any], prefix: str) -> Iterator[Flag]:
    for key, value in config.items():
        if isinstance(value, dict):
            yield from _overrides(value, f"{prefix}{key}.")
        elif not (isinstance(value, str) and "${" in value):
            yield _flag(f"{prefix}{key}", value, [f"{prefix}{key}"], "joined")
