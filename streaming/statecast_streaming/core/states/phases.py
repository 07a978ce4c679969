"""The phases of a change. All but `UNKNOWN` index a prediction's `phase_probabilities`."""

from statecast_engines.formats.state_file import PHASE_COUNT
from statecast_proto.v1 import events_pb2 as pb

UNKNOWN = -1
BACKGROUND, INITIAL, TRANSITIONING, END = range(PHASE_COUNT)

API_PHASES = {
    UNKNOWN: pb.PHASE_UNKNOWN,
    BACKGROUND: pb.PHASE_BACKGROUND,
    INITIAL: pb.PHASE_INITIAL,
    TRANSITIONING: pb.PHASE_TRANSITIONING,
    END: pb.PHASE_END,
}
"""The API's enum value for each phase."""
