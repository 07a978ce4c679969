"""The build hook that adds the API's messages, which the repository keeps outside this directory."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PROTO_PACKAGE = "statecast_proto"


class ProtoBuildHook(BuildHookInterface):
    """Copies `PROTO_PACKAGE` from the repository into a wheel or an sdist."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """An unpacked sdist has its own copy, and no repository around it."""
        if not Path(self.root, PROTO_PACKAGE).is_dir():
            build_data["force_include"][f"../../proto/{PROTO_PACKAGE}"] = PROTO_PACKAGE
