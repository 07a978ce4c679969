"""The definition of a watch, apart from its state on any stream."""

from dataclasses import dataclass, field, replace

from statecast_engines.engine import Float32Array
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.core.language import Change, Descriptions
from statecast_streaming.core.states.demonstrations import Demonstrations
from statecast_streaming.core.states.query import WatchQuery

MAX_EARLIER_FINGERPRINT_COUNT = 64


@dataclass(frozen=True, eq=False)
class WatchSpec:
    """Everything that is needed to start a watch. It is immutable, so streams may share it."""

    id: str
    change: Change
    descriptions: Descriptions
    query: WatchQuery
    source: api.Watch | None = None
    """The message that it was built from, unless it has been taught since."""
    is_procedure_managed: bool = False
    """A procedure added it, and will remove it."""
    interpretation: pb.Interpretation = field(default_factory=pb.Interpretation)
    """How its words were parsed. With `error` set, the watch is never evaluated."""
    parts: tuple[WatchSpec, ...] = ()
    """For a compound instruction, a spec for each action, in order."""
    earlier_fingerprints: tuple[Float32Array, ...] = ()
    """The fingerprint of its demonstrations before each later demonstration or correction."""
    instruction: str = ""
    """The user's text, word for word, which the verifier is given. It defaults to the plain form of `change`."""

    def __post_init__(self) -> None:
        if not self.instruction:
            object.__setattr__(self, "instruction", str(self.change))

    @property
    def is_free_text(self) -> bool:
        """Whether only unparsed words define the change, so that the estimator's output for it is meaningless."""
        is_literal = not self.change.verb and self.query.demonstrations is None
        return is_literal and self.descriptions == self.change.build_descriptions()

    def is_equivalent_to(self, requested: WatchSpec) -> bool:
        """Return whether `requested` defines this watch, as it is now or as it was before later teaching."""
        if requested.query.demonstrations:
            fingerprints = self._get_fingerprints()
            if not any(map(requested.query.demonstrations.has_fingerprint, fingerprints)):
                return False
        return (
            self.change == requested.change
            and self.descriptions == requested.descriptions
            and self.query.region == requested.query.region
        )

    def replace_demonstrations(self, demonstrations: Demonstrations) -> WatchSpec:
        """Return the spec after teaching. The demonstrations now define the change, whatever its words."""
        fingerprints = self._get_fingerprints()
        # The first is of the file that an app adds whenever it connects, so it is always kept.
        fingerprints = fingerprints[:1] + fingerprints[1:][-MAX_EARLIER_FINGERPRINT_COUNT:]
        change = replace(self.change, error="")
        return WatchSpec(
            self.id,
            change,
            self.descriptions,
            replace(self.query, demonstrations=demonstrations),
            interpretation=change.to_interpretation(),
            earlier_fingerprints=fingerprints,
            instruction=self.instruction,
        )

    def _get_fingerprints(self) -> tuple[Float32Array, ...]:
        if self.query.demonstrations is None:
            return self.earlier_fingerprints
        return (*self.earlier_fingerprints, self.query.demonstrations.fingerprint)
