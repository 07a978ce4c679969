"""A core stream that is driven by scripts of phase letters, with no server."""

from statecast_proto.v1 import service_pb2 as api
from statecast_proto.v1.storage_pb2 import Command
from statecast_streaming.runtime.commands import prepare_command
from support.media import create_phase_image

FRAME_INTERVAL_SECONDS = 0.25


def encode_phase_letter(models, letter, *image_size):
    """Return the fake encoder's features for the image of one of `PHASE_LETTERS`."""
    return models.encoder.encode_images([create_phase_image(letter, *image_size)])[0]


class ScriptedStream:
    """A stream with a watch for each of `changes`, and the procedure with the YAML text `procedure`."""

    def __init__(self, models, *changes, procedure=None):
        self.models = models
        self.stream = models.create_stream("bench")
        self.offset = 0.0
        for spec in models.build_watch_specs([api.Watch(change=change) for change in changes]):
            self.stream.add_watch(spec)
        if procedure:
            self.apply_command(set_procedure=procedure.encode())

    @property
    def state(self):
        return self.stream.get_state()

    @property
    def watch(self):
        """The state of the first watch."""
        return self.state.watches[0]

    @property
    def history(self):
        return [f"{action.verb} {action.noun}" for action in self.state.history]

    def apply_command(self, **fields):
        """Apply the `Command` with these fields, and return its events."""
        return prepare_command(self.models, Command(**fields)).apply(self.stream)

    def play_script(self, script):
        """Process a frame for each letter of `script`, and return the events."""
        events = []
        for letter in script:
            events += self.stream.process_encoder_features(self.offset, encode_phase_letter(self.models, letter))
            self.offset += FRAME_INTERVAL_SECONDS
        return events
