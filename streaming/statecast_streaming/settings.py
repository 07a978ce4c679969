"""Every setting. A flag overrides its `STATECAST_*` variable, which overrides the settings file."""

import ipaddress
import json
import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Final, Literal, Self

from platformdirs import user_config_path, user_state_path
from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict
from yarl import URL

from statecast_engines.loading.export_config import DEFAULT_ENCODER
from statecast_streaming.errors import InvalidInput, format_suggestion
from statecast_streaming.ice_servers import IceServer

WEIGHTS_DIRECTORY = Path(__file__).parent / "weights"
SHIPPED_STATE_MODEL_PATH = WEIGHTS_DIRECTORY / "states.safetensors"
MIN_TOKEN_LENGTH = 16
JWT_PATTERN = re.compile(r"eyJ[\w-]*\.[\w-]+\.[\w-]+")
# Error messages never quote the values of these settings.
SECRET_SETTINGS = ("token", "ice_server", "verifier")
# In a settings file, these are relative to the file's directory.
PATH_SETTINGS = (
    "state_model",
    "anticipator_model",
    "next_state_model",
    "procedure",
    "certificate",
    "private_key",
    "state_folder",
    "record",
    "play",
)
# The value of `state_folder` that keeps state in memory.
IN_MEMORY: Final = "none"
# The values of `verifier` that are not a URL.
LOCAL_VERIFIER: Final = "local"
NO_VERIFIER: Final = "none"
VERIFIER_KEY_VARIABLE = "STATECAST_VERIFIER_KEY"

Port = Annotated[int, Field(ge=0, le=65535)]


class Settings(BaseSettings):
    """Each field's name is also its flag, its variable and its TOML key. docs/commands.md describes them."""

    model_config = SettingsConfigDict(env_prefix="STATECAST_", env_ignore_empty=True, frozen=True)

    encoder: str = DEFAULT_ENCODER
    engine: Literal["auto", "tensorrt", "openvino", "torch"] = "auto"
    exact: bool = False
    cores: int | None = Field(default=None, ge=1)
    state_model: Path = SHIPPED_STATE_MODEL_PATH
    anticipator_model: Path = WEIGHTS_DIRECTORY / "anticipator.safetensors"
    next_state_model: Path | None = None
    verifier: str = Field(default=LOCAL_VERIFIER, repr=False)  # A URL may contain a password.
    verifier_model: str = ""
    rate: float = Field(default=4, ge=0.5, le=30)
    watch: Annotated[tuple[str, ...], NoDecode] = ()
    procedure: Path | None = None

    host: str = Field(default="127.0.0.1", min_length=1)
    http_port: Port = 8080
    grpc_port: Port = 50051
    udp_ports: Annotated[tuple[Port, Port], NoDecode] = (0, 0)
    advertise: str = ""
    ice_server: Annotated[tuple[IceServer, ...], NoDecode] = ()

    token: SecretStr | None = None
    certificate: Path | None = None
    private_key: Path | None = None
    insecure: bool = False
    allow_origin: Annotated[tuple[str, ...], NoDecode] = ()

    state_folder: Literal["none"] | Path | None = None
    record: Path | None = None
    record_features_only: bool = False
    record_limit_gb: float = Field(default=20, gt=0, allow_inf_nan=False)

    play: Path | None = None
    max_streams: int = Field(default=256, ge=1)
    capacity: int | None = Field(default=None, ge=1, le=10**6)
    idle_seconds: float = Field(default=3600, ge=0, allow_inf_nan=False)
    log_format: Literal["text", "json"] = "text"
    workers: int = Field(default=0, ge=0, le=1024)
    cluster: str = ""

    @classmethod
    def from_flags(cls, config: Path | None = None, **flags: Any) -> Self:
        """Merge `flags`, the environment and the TOML file `config`, which defaults to `STATECAST_CONFIG`.

        A flag whose value is None counts as absent. Raises `InvalidInput`, which names the bad value's source.
        """
        if not config and os.environ.get("STATECAST_CONFIG"):
            config = Path(os.environ["STATECAST_CONFIG"])
        overrides = EnvSettingsSource(cls)() | {name: value for name, value in flags.items() if value is not None}
        file_values = _read_settings_file(config) if config else {}
        try:
            return cls(**file_values | overrides)
        except ValidationError as error:
            details = error.errors()[0]
            name = str(details["loc"][0])
            source = f"{format_flag(name)} (STATECAST_{name.upper()})" if name in overrides else f"{config}: {name}"
            value = "wrong" if name in SECRET_SETTINGS else repr(details["input"])
            raise InvalidInput(f"{source} is {value}: {details['msg'].removeprefix('Value error, ')}") from None

    @property
    def state_directory(self) -> Path | None:
        """Where streams are saved, or None if they are kept in memory."""
        if self.play or self.state_folder == IN_MEMORY:
            return None
        if self.state_folder:
            return self.state_folder
        # Port 0 binds a different port at each start, so it cannot identify a server across restarts.
        return user_state_path("statecast") / f"port-{self.http_port}" if self.http_port else None

    @property
    def credentials_directory(self) -> Path:
        """Where the server stores the token and the certificate that it generates."""
        return self.state_folder if isinstance(self.state_folder, Path) else user_config_path("statecast")

    @property
    def generated_token_path(self) -> Path:
        """The file of the token that the server generates. It may not exist."""
        return self.credentials_directory / "token"

    @property
    def generated_certificate_path(self) -> Path:
        """The file of the self-signed certificate that the server generates. It may not exist."""
        return self.credentials_directory / "certificate.pem"

    @property
    def provided_token(self) -> str | None:
        """The value of the `token` setting."""
        return self.token.get_secret_value() if self.token else None

    @property
    def has_chat_verifier(self) -> bool:
        """Whether `verifier` is the URL of a chat API. `verifier_model` is then a model's name, and not a path."""
        return self.verifier not in (LOCAL_VERIFIER, NO_VERIFIER)

    @property
    def verifier_head_path(self) -> Path | None:
        """The local verifier's head file, or None for the shipped one."""
        return _expand_home(self.verifier_model) if self.verifier == LOCAL_VERIFIER and self.verifier_model else None

    @property
    def verifier_key(self) -> str:
        """The API key for the verifier's URL. It is no field, so that no flag, file or serialized copy holds it."""
        return os.environ.get(VERIFIER_KEY_VARIABLE, "")

    def validate_cluster(self) -> None:
        """Raise `InvalidInput` if `cluster` is set without `workers`."""
        if self.cluster and not self.workers:
            raise InvalidInput("--cluster needs --workers")

    def read_secret(self) -> str:
        """Return the server's token: the provided one, or else the generated one. Raises `InvalidInput`."""
        if self.provided_token:
            # As the server's secret, a limited token would give its holder every permission.
            if JWT_PATTERN.fullmatch(self.provided_token):
                raise InvalidInput("--token (STATECAST_TOKEN) is a limited token, so it cannot be the server's own")
            return self.provided_token
        path = self.generated_token_path
        if not path.exists():
            raise InvalidInput(f"there is no {path}; set STATECAST_TOKEN, or give the server's --state-folder")
        token = path.read_text().strip()
        if len(token) < MIN_TOKEN_LENGTH or not token.isascii():
            raise InvalidInput(f"{path} holds no token; delete it, and the server will make another")
        return token

    @field_validator("watch", "allow_origin", "ice_server", mode="before")
    @classmethod
    def _parse_list(cls, value: object) -> object:
        """A string is a JSON array, or else a single item."""
        if isinstance(value, str):
            return json.loads(value) if value.startswith("[") else [value]
        return value

    @field_validator("state_folder", mode="before")
    @classmethod
    def _parse_state_folder(cls, value: object) -> object:
        if not isinstance(value, str | Path | None) or value == "":
            raise ValueError(f"give a directory, or `{IN_MEMORY}` to keep state in memory")
        if not isinstance(value, str):
            return value
        # Neither a shell nor an environment file expands the `~` of `--state-folder=~/state`.
        return IN_MEMORY if _is_in_memory(value) else _expand_home(value)

    @field_validator("verifier")
    @classmethod
    def _validate_verifier(cls, value: str) -> str:
        value = value.strip()
        if value.lower() in (LOCAL_VERIFIER, NO_VERIFIER):
            return value.lower()
        if not re.match(r"https?://[^/\s]", value, re.IGNORECASE):
            raise ValueError("give local, none, or the URL of a chat API such as http://127.0.0.1:8000/v1")
        return value

    @field_validator("allow_origin")
    @classmethod
    def _normalize_origins(cls, values: tuple[str, ...]) -> tuple[str, ...]:
        urls = [URL(value) for value in values]
        if not all(url.scheme and url.host for url in urls):
            raise ValueError("give an origin such as http://localhost:3000")
        return tuple(str(url.origin()) for url in urls)

    @field_validator("advertise")
    @classmethod
    def _normalize_address(cls, value: str) -> str:
        return str(ipaddress.ip_address(value)) if value else ""

    @field_validator("token")
    @classmethod
    def _validate_token(cls, value: SecretStr | None) -> SecretStr | None:
        if value is None:
            return None
        token = value.get_secret_value().strip()
        if len(token) < MIN_TOKEN_LENGTH or not all("!" <= character <= "~" for character in token):
            raise ValueError(f"a token is {MIN_TOKEN_LENGTH} or more ASCII characters, with no space")
        return SecretStr(token)

    @field_validator("udp_ports", mode="before")
    @classmethod
    def _parse_port_range(cls, value: object) -> object:
        if not isinstance(value, str | int):
            return value
        bounds = [bound.strip() for bound in str(value).split("-")]
        if len(bounds) > 2 or not all(bound.isdecimal() for bound in bounds) or int(bounds[0]) > int(bounds[-1]):
            raise ValueError("give a range such as 40000-40099")
        return bounds[0], bounds[-1]


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback address or `localhost`. No name is resolved."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_change_file(watch_argument: str) -> bool:
    """Return whether a `--watch` value is the path of a `.change` file."""
    return watch_argument.lower().endswith(".change")


def format_flag(setting_name: str) -> str:
    """Return a setting's command-line flag, such as `--http-port`."""
    return f"--{setting_name.replace('_', '-')}"


def format_grpc_target(host: str, port: int) -> str:
    """Return `host:port`, with an IPv6 address in brackets."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _read_settings_file(path: Path) -> dict[str, Any]:
    """Return the values of a TOML file by setting name. Its keys may also be spelled as the flags are."""
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise InvalidInput(f"{path} is not TOML in UTF-8: {error}") from error
    values: dict[str, Any] = {}
    for key, value in content.items():
        name = key.lower().replace("-", "_")
        if name not in Settings.model_fields:
            raise InvalidInput(f"{path}: there is no setting {key!r}{format_suggestion(name, Settings.model_fields)}")
        if name in values:
            raise InvalidInput(f"{path}: {name} is given twice")
        resolved_value = _resolve_paths(name, value, path.parent)
        if resolved_value != "":  # As in an environment variable, an empty string means unset.
            values[name] = resolved_value
    return values


def _resolve_paths(name: str, value: Any, base_directory: Path) -> Any:
    """Return the value of the setting `name`, with any relative path in it joined to `base_directory`."""
    if name == "watch":
        watches = value if isinstance(value, list) else [value]
        return [str(base_directory / watch) if is_change_file(str(watch)) else watch for watch in watches]
    if name == "verifier_model" and isinstance(value, str) and value.lower().endswith(".safetensors"):
        return str(base_directory / _expand_home(value))
    is_path = name in PATH_SETTINGS and isinstance(value, str) and value != ""
    if not is_path or (name == "state_folder" and _is_in_memory(value)):
        return value
    return base_directory / _expand_home(value)


def _expand_home(path: str) -> Path:
    return Path.home() / path.removeprefix("~/") if path.startswith("~/") else Path(path)


def _is_in_memory(state_folder: str) -> bool:
    return state_folder.strip().lower() == IN_MEMORY
