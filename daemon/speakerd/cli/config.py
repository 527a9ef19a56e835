"""`--config FILE`: every option as a key in a TOML file."""

import difflib
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from speakerd.errors import InputError

Options = dict[str, click.Parameter]
TABLES = {"doctor": "serve"}  # commands that read the table of another


def _options(command: click.Command) -> Options:
    """By key: the long name, with underscores. A group has those of its commands."""
    if isinstance(command, click.Group):
        return {key: option for each in command.commands.values() for key, option in _options(each).items()}
    options = [option for option in command.params if isinstance(option, click.Option) and option.name != "config"]
    return {option.opts[0].removeprefix("--").replace("-", "_"): option for option in options}


def _checked(table: dict[str, Any], known: Options, path: Path, place: str) -> Iterator[tuple[str, Any]]:
    for spelt, value in table.items():
        key = spelt.replace("-", "_")
        if key not in known:
            guess = "".join(f"; did you mean {close!r}?" for close in difflib.get_close_matches(key, known, 1))
            raise InputError(f"{path}: unknown key {spelt!r}{place}{guess}")
        yield key, value


def _default(option: click.Parameter, value: Any, context: click.Context, path: Path, key: str) -> Any:
    """The value as if it had been typed, so that it meets the same checks."""
    values = value if isinstance(value, list) else [value]
    if not option.multiple and not isinstance(option.type, CommaList) and isinstance(value, list | dict):
        raise InputError(f"{path}: {key} takes one value")
    typed = [str(each) for each in values]
    if isinstance(option.type, click.Path):
        typed = [str(path.parent / Path(each).expanduser()) for each in typed]
    default = typed if option.multiple else ",".join(typed)
    try:
        option.type_cast_value(context, default)
    except click.BadParameter as error:
        raise InputError(f"{path}: {key}: {error.message}") from None
    return default


def _load(context: click.Context, _option: click.Parameter, path: Path | None) -> None:
    if path is None:
        return
    try:
        file = tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not a TOML file in UTF-8: {error}") from None
    root = context.find_root()
    assert isinstance(root.command, click.Group)
    commands = root.command.commands
    tables = {name: file.pop(name) for name in commands if isinstance(file.get(name), dict)}
    values = dict(_checked(file, _options(root.command), path, ""))
    for name, table in tables.items():
        own = dict(_checked(table, _options(commands[name]), path, f" in [{name}]"))
        values |= own if name == TABLES.get(str(root.invoked_subcommand), root.invoked_subcommand) else {}
    options = _options(context.command)
    context.default_map = {
        str(option.name): _default(option, values[key], context, path, key)
        for key, option in options.items()
        if key in values
    }


class CommaList(click.ParamType[list[Any]]):
    """Values separated by commas; in a TOML file, also an array."""

    name = "list"

    def __init__(self, each: click.ParamType[Any]) -> None:
        self._each = each

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> list[Any]:
        parts = [part.strip() for part in value.split(",")] if isinstance(value, str) else value
        return list(dict.fromkeys(self._each.convert(part, param, ctx) for part in parts))


config_option = click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    envvar="SPEAKERD_CONFIG",
    is_eager=True,
    expose_value=False,
    callback=_load,
    help="A TOML file of options.",
)
