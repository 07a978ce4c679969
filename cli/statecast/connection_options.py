"""The options of the commands that connect to a server."""

from annotationlib import Format
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from typing import Any

from typer import BadParameter

from statecast import options

type Command = Callable[..., None]


def add_connection_options(**port_option: object) -> Callable[[Command], Command]:
    """Replace a command's `connection` parameter with options, from which its `ConnectionConfig` is built.

    `port_option` is the name and the type of the option for the port that the command uses.
    """
    types_by_name = {
        "host": options.Host,
        **port_option,
        "token": options.Token,
        "certificate": options.TrustedCertificate,
        "insecure": options.DisableTls,
        "config": options.Config,
    }

    def decorate_command(command: Command) -> Command:
        @wraps(command)
        def run_command(**arguments: Any) -> None:
            flags = {name: arguments.pop(name) for name in types_by_name}
            if flags["certificate"] and flags["insecure"]:
                message = "--insecure uses no TLS, so it would be ignored; give one of them"
                raise BadParameter(message, param_hint="--certificate")
            # Deferred, so that `--help` does not wait for them.
            from statecast.connection_config import ConnectionConfig
            from statecast_streaming.settings import Settings

            settings = Settings.from_flags(flags.pop("config"), **flags)
            command(connection=ConnectionConfig.from_settings(settings), **arguments)

        command_signature = signature(command, annotation_format=Format.FORWARDREF)
        parameters = [parameter for name, parameter in command_signature.parameters.items() if name != "connection"]
        for name, option_type in types_by_name.items():
            parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=option_type))
        # Typer reads both of these.
        vars(run_command)["__signature__"] = command_signature.replace(parameters=parameters)
        run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run_command

    return decorate_command
