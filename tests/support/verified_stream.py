"""A core stream with a verifier whose verdicts the test supplies, and with scenes of synthetic patch descriptors."""

from dataclasses import replace

import numpy as np

from statecast_engines.engine import l2_normalize
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.core.states.frames import Frame
from statecast_streaming.core.stream import Stream
from statecast_streaming.core.verification.messages import Verdict, VerificationResult
from statecast_streaming.core.verification.records import create_verification_record
from support.scripted_stream import FRAME_INTERVAL_SECONDS, ScriptedStream, encode_phase_letter

VERIFIER_NAME = "scripted"
ANSWERS = ("absent", "before", "during", "done")
OBJECT_PATCH_INDICES = [10, 11, 18, 19]


def create_scene_features(models, letter, object_state, scene_index=0):
    """Return features for which the estimator gives the phase `letter`. Each `object_state` looks different."""
    features = models.state_model.project_features(encode_phase_letter(models, letter))
    descriptors = np.random.default_rng(scene_index).normal(size=features.patch_descriptors.shape)
    object_shape = descriptors[OBJECT_PATCH_INDICES].shape
    descriptors[OBJECT_PATCH_INDICES] = np.random.default_rng([1, object_state]).normal(size=object_shape)
    return replace(features, patch_descriptors=l2_normalize(descriptors.astype(np.float32)))


def create_verdict(answer, part_count=1, *, is_independent=True):
    return Verdict(tuple(0.85 if name == answer else 0.05 for name in ANSWERS), part_count, is_independent)


class VerifiedStream(ScriptedStream):
    """Collects the stream's `events`, its `requests`, and the `inputs` that a recording would store."""

    def __init__(self, models, *watches, procedure=None):
        self.models = models
        self.stream = Stream("bench", models.state_model, uses_verifier=True)
        self.offset = 0.0
        self.object_state = 0
        self.scene_index = 0
        self.events = []
        self.requests = []
        self.inputs = []
        self.answer = None
        """If set, every question gets this answer at once."""
        for watch in watches:
            self.add_watch(watch)
        if procedure:
            self.apply_command(set_procedure=procedure.encode())

    def add_watch(self, watch):
        """Add a watch, given its text or its spec."""
        spec = self.models.build_watch_specs([api.Watch(change=watch)])[0] if isinstance(watch, str) else watch
        self.collect_events(self.stream.add_watch(spec))

    def hold_scene(self, seconds, letter="i", **frame_fields):
        """Process frames of the current scene, for which the estimator gives the phase `letter`."""
        features = create_scene_features(self.models, letter, self.object_state, self.scene_index)
        for _ in range(round(seconds / FRAME_INTERVAL_SECONDS)):
            frame = Frame(self.offset, features, **frame_fields)
            self.inputs.append(frame)
            self.collect_events(self.stream.process_frame(frame))
            self.offset += FRAME_INTERVAL_SECONDS

    def change_scene(self, letter="i"):
        """Change the object in one frame, and hold it until it has settled."""
        self.object_state += 1
        self.hold_scene(1, letter)

    def move_object(self, seconds, letter="i"):
        """Change the object in every frame."""
        for _ in range(round(seconds / FRAME_INTERVAL_SECONDS)):
            self.object_state += 1
            self.hold_scene(FRAME_INTERVAL_SECONDS, letter)

    def answer_request(self, *answers, part_count=1, error="", index=-1, is_independent=True):
        """Answer the latest request, and return the events."""
        request = self.requests[index]
        verdicts = tuple(create_verdict(answer, part_count, is_independent=is_independent) for answer in answers)
        result = VerificationResult(request.id, VERIFIER_NAME, verdicts, error)
        self.inputs.append(create_verification_record(request, result))
        return self.collect_events(self.stream.apply_verification_result(result))

    def collect_events(self, events):
        """Store and return the events of an input, and take the request that it may have caused."""
        self.events += events
        if request := self.stream.take_verification_request():
            self.requests.append(request)
            if self.answer == "error":
                self.answer_request(error="connection refused")
            elif self.answer:
                self.answer_request(*[self.answer] * len(request.questions))
        return events

    def get_windows(self):
        return [(request.start_offset, request.end_offset) for request in self.requests]


def start_verified_stream(models, *watches, answer="before", letter="i", procedure=None):
    """Return a stream after two seconds of a still scene, whose first request got `answer`."""
    verified = VerifiedStream(models, *watches, procedure=procedure)
    verified.answer = answer
    verified.hold_scene(2, letter)
    verified.answer = None
    return verified
