"""Loads the encoder, the state model, the anticipator and the verifier, and builds the specs that the core runs.

Playback builds specs without OpenVINO installed, so whatever only loading needs is imported on use.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from statecast_engines.caching.artifact_cache import compute_digest
from statecast_engines.encoder import Encoder
from statecast_engines.formats.anticipator_file import AnticipatorFile
from statecast_engines.formats.state_file import StateFile
from statecast_engines.text.models import create_text_model
from statecast_proto.v1 import events_pb2 as pb
from statecast_proto.v1 import service_pb2 as api
from statecast_streaming.core.anticipation.anticipator import Anticipator
from statecast_streaming.core.language import Change, Descriptions
from statecast_streaming.core.procedures.procedure import Procedure
from statecast_streaming.core.procedures.procedure_controller import ProcedureSpec
from statecast_streaming.core.states.query import WatchQuery, get_query_phrases
from statecast_streaming.core.states.state_model import StateModel
from statecast_streaming.core.states.watch_spec import WatchSpec
from statecast_streaming.core.stream import Stream
from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.inspection import ImageInspector, Inspector
from statecast_streaming.runtime.compilation import compile_anticipator, compile_state_model
from statecast_streaming.runtime.verification.verifier import Verifier
from statecast_streaming.runtime.watch_drafts import parse_watch_draft
from statecast_streaming.storage.change_file import WatchDraft, serialize_change_file
from statecast_streaming.storage.model_files import read_model_file

if TYPE_CHECKING:
    from statecast_streaming.settings import Settings

# The settings that name model files. They are also the keys of `Models.digests`, and of a recording's metadata.
MODEL_FILE_SETTINGS = ("state_model", "anticipator_model")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Models:
    """The models that all streams of a process share. As a context manager, it closes them on exit."""

    encoder: Encoder
    state_model: StateModel
    anticipator: Anticipator
    digests: Mapping[str, str] = field(default_factory=dict)
    """The digest of each model file, by the name of its setting."""
    create_inspector: Callable[[], Inspector] = ImageInspector
    """Creates the image inspector of one stream."""
    verifier: Verifier | None = None
    """Confirms completions. With None, the state model alone decides them."""
    accepts_any_text: bool = False
    """Text that the parser refuses is accepted, because the verifier can judge it, or did so for a recording."""

    @classmethod
    def load(
        cls, settings: Settings, *, needs_images: bool = True, needs_verifier: bool = False, is_live: bool = True
    ) -> Self:
        """Load the models that `settings` names; blocks.

        Without `needs_images`, the encoder takes only text. Without `needs_verifier`, no verifier is loaded.
        With `is_live`, the verifier and the text tower yield the CPU to frames, and the text tower is exported now
        instead of when the first new words arrive.
        """
        from threadpoolctl import threadpool_limits

        from statecast_engines.backends.openvino_cpu import trim_heap
        from statecast_streaming.runtime.verification.loading import load_verifier, validate_verifier_settings

        if needs_verifier:
            validate_verifier_settings(settings)
        # A frame's matrices are small, and spinning BLAS threads would take cores from the encoder.
        threadpool_limits(1, "blas")
        state_file = read_model_file(settings.state_model, StateFile.from_bytes)
        anticipator_file = read_model_file(settings.anticipator_model, AnticipatorFile.from_bytes)
        if state_file.encoder != settings.encoder:
            raise InvalidInput(
                f"the state model was fitted for {state_file.encoder}, not {settings.encoder}; "
                f"fit one with `statecast train states --encoder {settings.encoder}` and give it as --state-model"
            )
        with ThreadPoolExecutor(1) as executor:
            state_model = executor.submit(compile_state_model, state_file)
            anticipator = executor.submit(compile_anticipator, anticipator_file, settings.encoder)
            encoder = _load_encoder(settings, needs_images=needs_images, is_live=is_live)
        log.info("Engine: %s; %s", encoder.engine.description, encoder.reason)
        try:
            if is_live:
                encoder.text_model.prepare_files()
            verifier = None
            if needs_verifier:
                verifier = load_verifier(settings, encoder, state_model.result(), is_live=is_live)
        except BaseException:
            encoder.close()
            raise
        trim_heap()
        paths = (settings.state_model, settings.anticipator_model)
        digests = dict(zip(MODEL_FILE_SETTINGS, map(compute_digest, paths), strict=True))
        return cls(encoder, state_model.result(), anticipator.result(), digests).replace_verifier(verifier)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.verifier:
            self.verifier.close()
        self.encoder.close()

    def replace_verifier(self, verifier: Verifier | None) -> Self:
        """Return a copy that has `verifier`, and accepts the text that it accepts."""
        return replace(self, verifier=verifier, accepts_any_text=verifier is not None and verifier.accepts_any_text)

    def get_metadata(self) -> dict[str, str]:
        """Return what identifies the models in a recording: the encoder, its engine, the verifier and digests."""
        from statecast_streaming.storage.recording import layout

        return {
            "encoder": self.encoder.name,
            "engine": self.encoder.engine.description,
            layout.VERIFIER_KEY: self.verifier.name if self.verifier else "",
            layout.ANY_TEXT_KEY: str(self.accepts_any_text),
            **self.digests,
        }

    def create_stream(self, name: str, sequence: int = 0) -> Stream:
        """Return a core with no watches, whose first event will have the number `sequence + 1`."""
        return Stream(name, self.state_model, self.anticipator, sequence, uses_verifier=self.verifier is not None)

    def build_watch_specs(
        self, watches: Sequence[api.Watch], *, lenient: bool = False, for_teaching: bool = False
    ) -> list[WatchSpec]:
        """Return a spec for each watch. Blocks while the text tower embeds any new words.

        Refused words raise `InvalidInput`, unless `accepts_any_text` is set, or the watch has descriptions or is
        taught. With `for_teaching` they are accepted as a name. With `lenient`, for stored watches, they give a spec
        whose `interpretation.error` is set, and a watch with no id gets the id that release 0.1.0 gave it.
        """
        patch_probes = self.state_model.patch_probes
        drafts = [
            parse_watch_draft(
                watch,
                self.encoder.name,
                patch_probes,
                lenient=lenient,
                for_teaching=for_teaching,
                accepts_any_text=self.accepts_any_text,
            )
            for watch in watches
        ]
        self._encode_descriptions(drafts)
        return [
            replace(self._build_spec(draft), id=watch.id or draft.default_id, source=watch)
            for watch, draft in zip(watches, drafts, strict=True)
        ]

    def build_specs_from_arguments(self, arguments: Sequence[str], *, for_teaching: bool = False) -> list[WatchSpec]:
        """Return the specs for `--watch` values. Conflicting watches are refused here."""
        from statecast_streaming.runtime.watch_arguments import parse_watch_argument

        watches = [
            parse_watch_argument(argument, for_teaching=for_teaching, accepts_any_text=self.accepts_any_text)
            for argument in arguments
        ]
        specs = self.build_watch_specs(watches, for_teaching=for_teaching)
        validation_stream = self.create_stream("")
        for spec in specs:
            validation_stream.add_watch(spec)
        return specs

    def build_step_specs(self, changes: Sequence[Change]) -> list[WatchSpec]:
        """Return a spec for each of a procedure's parsed changes, with its plain form as the id."""
        drafts = [WatchDraft.from_change(change) for change in changes]
        self._encode_descriptions(drafts)
        return [replace(self._build_spec(draft), source=api.Watch(change=str(draft.change))) for draft in drafts]

    def build_procedure_spec(self, procedure: Procedure) -> ProcedureSpec:
        """Return `procedure` with a watch spec for each distinct change of its steps."""
        changes = list(dict.fromkeys(step.change for step in procedure.steps))
        specs = (replace(spec, is_procedure_managed=True) for spec in self.build_step_specs(changes))
        return ProcedureSpec(procedure, dict(zip(changes, specs, strict=True)))

    def build_query(self, change: Change, descriptions: Descriptions) -> WatchQuery:
        """Return the query from the state model's vocabulary, or else encode `descriptions`."""
        if query := self._find_vocabulary_query(change, descriptions):
            return query
        return WatchQuery.from_descriptions(change, descriptions, self.encoder.embed_text)

    def serialize_change_file(self, spec: WatchSpec) -> bytes:
        """Return the content of the `.change` file of a taught watch."""
        return serialize_change_file(spec, self.encoder.name, self.state_model.patch_probes)

    def serialize_watch(self, spec: WatchSpec) -> api.Watch:
        """Return the watch as it is stored. It always has an id, so that no later parser can alter that."""
        if spec.source is None:
            return api.Watch(id=spec.id, taught=self.serialize_change_file(spec))
        watch = api.Watch()
        watch.CopyFrom(spec.source)
        watch.id = spec.id
        return watch

    def _find_vocabulary_query(self, change: Change, descriptions: Descriptions) -> WatchQuery | None:
        vocabulary = self.state_model.vocabulary
        # A synonym equals a change of the vocabulary, but has different descriptions.
        is_in_vocabulary = any(entry == change and entry.build_descriptions() == descriptions for entry in vocabulary)
        return vocabulary[change] if is_in_vocabulary else None

    def _encode_descriptions(self, drafts: Sequence[WatchDraft]) -> None:
        """Fill the encoder's text cache in one call, and let the verifier add its own phrases."""
        parts = [part for draft in drafts for part in (draft, *draft.get_parts())]
        new_parts = [part for part in parts if not self._find_vocabulary_query(part.change, part.descriptions)]
        if new_parts:
            self.encoder.embed_text([phrase for part in new_parts for phrase in get_query_phrases(part.descriptions)])
        if self.verifier and drafts:
            self.verifier.prepare_changes([draft.change for draft in drafts])

    def _build_spec(self, draft: WatchDraft) -> WatchSpec:
        text_query = self.build_query(draft.change, draft.descriptions)
        query = replace(text_query, demonstrations=draft.demonstrations, region=draft.region)
        parts = tuple(self._build_spec(part) for part in draft.get_parts())
        interpretation = draft.change.to_interpretation()
        if draft.change.preceding and not parts:
            interpretation = pb.Interpretation(parts=[pb.InstructionPart(noun=str(draft.change))])
        return WatchSpec(
            draft.default_id,
            draft.change,
            draft.descriptions,
            query,
            interpretation=interpretation,
            parts=parts,
            instruction=draft.change.instruction,
        )


def export_small_models(settings: Settings) -> list[Path]:
    """Export the state model and the anticipator to ONNX, unless they are cached, and return their cache entries."""
    state_file = read_model_file(settings.state_model, StateFile.from_bytes)
    anticipator_file = read_model_file(settings.anticipator_model, AnticipatorFile.from_bytes)
    return [state_file.export_onnx().parent, anticipator_file.export_onnx().parent]


def _load_encoder(settings: Settings, *, needs_images: bool, is_live: bool) -> Encoder:
    from statecast_engines.loading.engine_selection import open_encoder

    if not needs_images:
        text_model = create_text_model(
            settings.encoder, exact=settings.exact, max_core_count=settings.cores, low_priority=is_live
        )
        return Encoder.create_text_only(settings.encoder, text_model)
    return open_encoder(
        settings.encoder, settings.engine, exact=settings.exact, max_core_count=settings.cores, is_live=is_live
    )
