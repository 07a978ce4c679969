"""Usage rules that commands share. A violation is a usage error, which has the exit status 2."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from typer import BadParameter, TyperException
from typer.core import TyperGroup, TyperOption

from statecast_streaming.logs import escape_control_characters


class RootGroup(TyperGroup):
    """Rejects a single-valued option that is given twice, and keeps each usage error on one line."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        """Select the command, and check its arguments before it parses them."""
        name, command, command_arguments = super().resolve_command(ctx, args)
        if command is not None:
            _reject_repeated_options(command, name, command_arguments, ctx)
        return name, command, command_arguments

    def invoke(self, ctx: Any) -> Any:
        """Run the command, and escape control characters in the message of any usage error."""
        try:
            return super().invoke(ctx)
        except BadParameter as error:
            error.message = escape_control_characters(error.message)
            raise


def _reject_repeated_options(command: Any, name: str | None, arguments: list[str], parent_context: Any) -> None:
    context = command.context_class(command, info_name=name, parent=parent_context)
    if isinstance(command, TyperGroup):
        if arguments and (subcommand := command.get_command(context, arguments[0])):
            _reject_repeated_options(subcommand, arguments[0], arguments[1:], context)
        return
    try:
        *_, provided_parameters = command.make_parser(context).parse_args(list(arguments))
    except TyperException:  # The command reports it when it parses the same arguments.
        return
    for parameter, count in Counter(provided_parameters).items():
        if count > 1 and isinstance(parameter, TyperOption) and not (parameter.multiple or parameter.is_flag):
            raise BadParameter(f"it takes one value, but is given {count} times", context, parameter)


def check_output(path: Path, overwrite: bool, *, option: str = "--output", is_directory: bool = False) -> None:
    """Raise a usage error for `option` unless `path` is writable, and is new, empty or to be overwritten.

    Call this before the work starts. Write the result with `storage.outputs.write_output`, which is atomic.
    """
    from statecast_streaming.errors import StatecastError
    from statecast_streaming.storage.outputs import check_output_path

    try:
        check_output_path(path, overwrite, is_directory=is_directory)
    except StatecastError as error:
        raise BadParameter(str(error), param_hint=option) from error


def check_suffix(path: Path | None, suffixes: Sequence[str], option: str) -> None:
    """Raise a usage error for `option` if `path` is given, and ends in none of `suffixes`, in any case."""
    if path and path.suffix.lower() not in suffixes:
        raise BadParameter(f"the name must end in {' or '.join(suffixes)}", param_hint=option)


def reject_unused_options(condition: str, **values: object) -> None:
    """Raise a usage error if any of the options in `values` was given, because it has no effect under `condition`.

    Each keyword is an option's name with underscores. Its value is None or False if the option was not given.
    """
    flags = [
        f"--{name.replace('_', '-')}" for name, value in values.items() if value is not None and value is not False
    ]
    if flags:
        raise BadParameter(f"it has no effect {condition}", param_hint=", ".join(flags))
