"""Finds settings that `serve` was given but will not use. Commands share variables and files, so none is an error."""

import os
from collections.abc import Iterator

from statecast_streaming.errors import format_suggestion
from statecast_streaming.settings import IN_MEMORY, NO_VERIFIER, Settings, format_flag, is_loopback

VARIABLE_PREFIX = "STATECAST_"
NON_SETTING_VARIABLES = ("CONFIG", "CACHE_DIR", "DATA", "MINING_KEY", "VERIFIER_KEY")
# The settings that take effect with `--play`.
PLAYBACK_SETTINGS = {
    "play",
    "rate",
    "host",
    "http_port",
    "grpc_port",
    "max_streams",
    "idle_seconds",
    "log_format",
    "token",
    "certificate",
    "private_key",
    "insecure",
    "allow_origin",
}


def find_ignored_settings(settings: Settings) -> Iterator[str]:
    """Yield one message for each setting that has no effect, and for each unknown `STATECAST_*` variable."""
    for name, value in settings:
        reason = _get_ignore_reason(settings, name)
        if reason and value != Settings.model_fields[name].default:
            yield f"{format_flag(name)} is ignored: {reason}"
    known_names = [*map(str.upper, Settings.model_fields), *NON_SETTING_VARIABLES]
    for variable in sorted(os.environ):
        name = variable.upper().removeprefix(VARIABLE_PREFIX)
        if variable.upper().startswith(VARIABLE_PREFIX) and name not in known_names:
            yield f"{variable} is ignored: there is no such setting{format_suggestion(name, known_names)}"


def _get_ignore_reason(settings: Settings, name: str) -> str:
    if settings.play and name == "state_folder":
        holds_credentials = not (is_loopback(settings.host) or settings.insecure)
        is_unused = settings.state_folder != IN_MEMORY and not holds_credentials
        return "--play saves no streams" if is_unused else ""
    # With `--play`, a verifier's URL is never called, but it selects which words are accepted.
    if name == "verifier" and (settings.verifier == NO_VERIFIER or settings.has_chat_verifier):
        return ""
    if settings.play and name not in PLAYBACK_SETTINGS:
        return "--play loads no model and analyses no video"
    if name in ("record_features_only", "record_limit_gb") and not settings.record:
        return "nothing is recorded without --record"
    if name == "verifier_model" and settings.verifier == NO_VERIFIER:
        return "--verifier is none"
    if name == "cores" and settings.engine in ("tensorrt", "torch"):
        return f"it limits OpenVINO, but --engine is {settings.engine}"
    return ""
