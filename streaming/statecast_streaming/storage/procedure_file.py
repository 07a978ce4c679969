"""The procedure file: a YAML list of steps, or a mapping that holds one."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import yaml

from statecast_streaming.core.language import Change
from statecast_streaming.core.language.migration import compute_stored_id
from statecast_streaming.core.procedures.procedure import Procedure, Step
from statecast_streaming.errors import InvalidInput
from statecast_streaming.storage.procedure_dependencies import resolve_dependencies
from statecast_streaming.storage.procedure_yaml import (
    Fields,
    compose_document,
    get_boolean,
    get_text,
    make_error,
    parse_mapping,
)

FORMAT_VERSION = "1"
MAX_STEP_COUNT = 100
MAX_FILE_BYTES = 64 << 10
ROOT_KEYS = ("version", "name", "repeat", "steps")
STEP_KEYS = ("change", "id", "title", "after", "optional")


def parse_procedure(content: bytes, *, lenient: bool = False, accepts_any_text: bool = False) -> Procedure:
    """Parse a procedure file. Raises `InvalidInput` with the line and the cause.

    With `lenient`, for a stored procedure, a step whose words are refused has a change with `error` set. With
    `accepts_any_text`, which the verifier determines, such words give a valid literal.
    """
    if len(content) > MAX_FILE_BYTES:
        raise InvalidInput(f"a procedure takes at most {MAX_FILE_BYTES >> 10} KiB")
    root = compose_document(content)
    fields = _parse_root_fields(root)
    version = get_text(fields, "version") or FORMAT_VERSION
    if version != FORMAT_VERSION:
        cause = f"this is procedure format {version}, but this release reads format {FORMAT_VERSION}"
        raise make_error(fields["version"], cause)
    steps = _build_steps(_parse_step_entries(root), lenient=lenient, accepts_any_text=accepts_any_text)
    if all(step.optional for step in steps):
        raise make_error(fields["steps"], "at least one step must not be optional")
    return Procedure(get_text(fields, "name"), steps, get_boolean(fields, "repeat"), content)


def get_release_step_ids(procedure: Procedure) -> dict[str, str]:
    """Map the id that release 0.1.0 gave each step to its id in `procedure`."""
    entries = _parse_step_entries(compose_document(procedure.source))
    return dict(zip(_compute_release_ids(entries), (step.id for step in procedure.steps), strict=True))


def _parse_root_fields(root: yaml.Node) -> Fields:
    return {"steps": root} if isinstance(root, yaml.SequenceNode) else parse_mapping(root, ROOT_KEYS)


def _parse_step_entries(root: yaml.Node) -> list[Fields]:
    steps_node = _parse_root_fields(root).get("steps", root)
    if not isinstance(steps_node, yaml.SequenceNode) or not 1 <= len(steps_node.value) <= MAX_STEP_COUNT:
        cause = f"a procedure needs `steps`, a list of 1 to {MAX_STEP_COUNT} changes, each after `- `"
        raise make_error(steps_node, cause)
    return [_parse_step_fields(node) for node in steps_node.value]


def _parse_step_fields(node: yaml.Node) -> Fields:
    if isinstance(node, yaml.ScalarNode):
        return {"change": node}
    fields = parse_mapping(node, STEP_KEYS)
    if "change" not in fields:
        raise make_error(node, 'a step needs a `change`, such as "open drawer"')
    return fields


def _build_steps(entries: Sequence[Fields], *, lenient: bool, accepts_any_text: bool) -> tuple[Step, ...]:
    changes = [_parse_step_change(fields, lenient=lenient, accepts_any_text=accepts_any_text) for fields in entries]
    step_ids = _assign_ids(entries, map(str, changes))
    if lenient and len(set(step_ids)) < len(step_ids):  # The ids were unique when the procedure was stored.
        step_ids = _compute_release_ids(entries)
    steps: dict[str, Step] = {}
    after_nodes: dict[str, yaml.Node] = {}
    for fields, change, step_id in zip(entries, changes, step_ids, strict=True):
        if step_id in steps:
            raise make_error(fields.get("id", fields["change"]), f"another step has the id {step_id!r}")
        steps[step_id] = Step(
            id=step_id,
            title=get_text(fields, "title") or get_text(fields, "change"),
            change=change,
            optional=get_boolean(fields, "optional"),
            after_ids=(),
            required_ids=frozenset(),
            ancestor_ids=frozenset(),
        )
        if "after" in fields:
            after_nodes[step_id] = fields["after"]
    ids_by_release_name = _map_release_names(entries, step_ids) if lenient else {}
    return resolve_dependencies(steps, after_nodes, ids_by_release_name)


def _parse_step_change(fields: Fields, *, lenient: bool, accepts_any_text: bool) -> Change:
    text = get_text(fields, "change")
    change = Change.parse_watch(text, accepts_any_text=accepts_any_text)
    if text.lower().endswith(".change"):
        advice = "Give the file with --watch, and the step will use that watch if it has the same words"
        change = replace(change, error=f"{change.error}. {advice}")
    error_node = fields["change"]
    for key, node in fields.items():
        if _has_merged_lines(key, node):
            error_node = node
            cause = (
                f"`{key}` continues to line {node.end_mark.line + 1}, as {get_text(fields, key)!r}; start every step "
                "with `- ` at the same indentation, or put text that spans lines in quotes"
            )
            if key == "change" or not lenient:
                change = Change("", text, error=cause)
    if change.error and not lenient:
        raise make_error(error_node, change.error)
    return change


def _has_merged_lines(key: str, node: yaml.Node) -> bool:
    """YAML joins the lines of an unquoted scalar, so a sub-step or a step with no dash merges into the one above."""
    if not isinstance(node, yaml.ScalarNode):
        return False
    if node.style == "|":
        return key == "change" and "\n" in node.value.strip()
    spans_lines = node.style is None and node.end_mark.line > node.start_mark.line
    return spans_lines and (key != "title" or "- " in node.value)


def _assign_ids(entries: Sequence[Fields], plain_forms: Iterable[str]) -> list[str]:
    """Return each step's `id`, or by default its plain form, numbered from the second occurrence on."""
    counts: Counter[str] = Counter()
    step_ids = []
    for fields, plain_form in zip(entries, plain_forms, strict=True):
        counts[plain_form] += 1
        default_id = f"{plain_form} {counts[plain_form]}" if counts[plain_form] > 1 else plain_form
        step_ids.append(get_text(fields, "id") or default_id)
    return step_ids


def _compute_release_plain_forms(entries: Sequence[Fields]) -> list[str]:
    return [compute_stored_id(get_text(fields, "change")) for fields in entries]


def _compute_release_ids(entries: Sequence[Fields]) -> list[str]:
    return _assign_ids(entries, _compute_release_plain_forms(entries))


def _map_release_names(entries: Sequence[Fields], step_ids: Sequence[str]) -> dict[str, str]:
    """Map each step's plain form and id in release 0.1.0 to its current id. An id takes precedence."""
    ids_by_plain_form = dict(zip(_compute_release_plain_forms(entries), step_ids, strict=True))
    ids_by_release_id = dict(zip(_compute_release_ids(entries), step_ids, strict=True))
    return ids_by_plain_form | ids_by_release_id
