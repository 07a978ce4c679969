"""`statecast token`."""

from typing import Annotated

from typer import BadParameter, Option

from statecast import options


def print_token(
    allow: Annotated[list[str], Option(metavar="publish|subscribe|control", help="Repeatable.")],
    stream: Annotated[list[str] | None, Option(help="Repeatable. [default: every stream]")] = None,
    hours: Annotated[float, Option(min=0, max=1e6, help="How long it lasts; 0 for ever.")] = 24,
    state_folder: options.StateDirectory = None,
    config: options.Config = None,
) -> None:
    """Print a limited token, signed with the server's own."""
    from statecast_streaming.server.security.access import SCOPES, create_limited_token
    from statecast_streaming.server.stream_registry import validate_stream_name
    from statecast_streaming.settings import Settings

    if unknown_scopes := set(allow) - set(SCOPES):
        raise BadParameter(f"{unknown_scopes.pop()!r} is not one of {', '.join(SCOPES)}", param_hint="--allow")
    stream_names = list(dict.fromkeys(stream or []))
    if "" in stream_names:  # An unset shell variable must not grant access to every stream.
        raise BadParameter("the name is empty; leave the option out to allow every stream", param_hint="--stream")
    for stream_name in stream_names:
        validate_stream_name(stream_name)
    secret = Settings.from_flags(config, state_folder=state_folder).read_secret()
    # The claim is a list for several streams, a name for one stream, and an empty string for every stream.
    stream_claim = stream_names if len(stream_names) > 1 else "".join(stream_names)
    lifetime_seconds = hours * 3600 if hours else None
    print(create_limited_token(secret, stream_claim, allow, lifetime_seconds))
