"""A worker's configuration. It includes the content of files, since another node may not have them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from statecast_engines.caching.artifact_cache import compute_digest, get_or_build_entry
from statecast_streaming.errors import InvalidInput
from statecast_streaming.runtime.models import Models
from statecast_streaming.settings import IN_MEMORY, Settings, is_change_file

GATEWAY_ONLY_SETTINGS = {"token", "certificate", "private_key", "state_folder", "idle_seconds"}
FILE_SETTINGS = ("state_model", "anticipator_model", "next_state_model", "procedure")
# The cache directory in which a worker on another node stores its copies of the files.
FILE_CACHE_KIND = "briefs"


@dataclass(frozen=True)
class WorkerConfig[Loaded = Models]:
    """What the gateway sends to start a worker. Ray pickles it."""

    overrides: dict[str, Any] = field(repr=False)  # A verifier's URL may contain a password.
    """The settings that were set explicitly. A worker takes the rest from its own environment and defaults."""
    file_contents: dict[str, bytes]
    """By the file's path on the gateway's node."""
    gateway_node_id: str
    load_models: Callable[[Settings], Loaded]

    @classmethod
    def from_settings(cls, settings: Settings, gateway_node_id: str, load_models: Callable[[Settings], Loaded]) -> Self:
        """Read the files that `settings` names. Raises `InvalidInput`."""
        forwarded_names = settings.model_fields_set - GATEWAY_ONLY_SETTINGS
        overrides = {name: value for name, value in settings if name in forwarded_names}
        if settings.record:
            overrides["record"] = settings.record.resolve()
        # On a cluster, a worker has the working directory in which Ray was started.
        file_settings = {name: overrides[name].absolute() for name in FILE_SETTINGS if overrides.get(name)}
        if settings.verifier_head_path:
            file_settings["verifier_model"] = str(settings.verifier_head_path.absolute())
        watches = [str(Path(watch).absolute()) if is_change_file(watch) else watch for watch in settings.watch]
        overrides |= {**file_settings, "watch": watches}
        paths = [*file_settings.values(), *filter(is_change_file, watches)]
        try:
            file_contents = {str(path): Path(path).read_bytes() for path in paths}
        except OSError as error:
            raise InvalidInput(f"cannot read {error.filename}: {error.strerror}") from error
        return cls(overrides, file_contents, gateway_node_id, load_models)

    def build_settings(self, *, is_on_gateway_node: bool, core_count: int | None) -> Settings:
        """Return a worker's settings. `cores` defaults to `core_count`. The gateway saves and expires streams."""
        values: dict[str, Any] = {"cores": core_count, **self.overrides}
        if not is_on_gateway_node:
            values |= {name: self._write_local_copy(values[name]) for name in FILE_SETTINGS if values.get(name)}
            values["watch"] = [
                str(self._write_local_copy(watch)) if watch in self.file_contents else watch
                for watch in values["watch"]
            ]
            if values.get("verifier_model") in self.file_contents:
                values["verifier_model"] = str(self._write_local_copy(values["verifier_model"]))
            values.pop("advertise", None)  # Another node has a different address, set in its own environment.
        return Settings(**values, state_folder=IN_MEMORY, idle_seconds=0)

    def _write_local_copy(self, gateway_path: str | Path) -> Path:
        name = Path(gateway_path).name
        content = self.file_contents[str(gateway_path)]
        entry_directory = get_or_build_entry(
            FILE_CACHE_KIND, compute_digest(name, content), lambda directory: (directory / name).write_bytes(content)
        )
        return entry_directory / name
