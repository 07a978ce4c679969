"""Resolves the `after` fields of a procedure file into the dependencies between its steps."""

import graphlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from itertools import pairwise

import yaml

from statecast_streaming.core.language import Change
from statecast_streaming.core.language.migration import compute_stored_id
from statecast_streaming.core.procedures.procedure import Step
from statecast_streaming.errors import format_suggestion
from statecast_streaming.storage.procedure_yaml import make_error, parse_scalar


def resolve_dependencies(
    steps: Mapping[str, Step], after_nodes: Mapping[str, yaml.Node], ids_by_release_name: Mapping[str, str]
) -> tuple[Step, ...]:
    """Return `steps` in the same order, with `after_ids`, `required_ids` and `ancestor_ids` set.

    `steps` and `after_nodes` are keyed by step id. A step with no `after` node follows the step before it.
    `ids_by_release_name` holds further names by which `after` may refer to a step. Raises `InvalidInput` for an unknown
    name or a cycle.
    """
    step_ids = list(steps)
    dependencies: dict[str, tuple[str, ...]] = dict.fromkeys(step_ids, ())
    dependencies |= {step_id: (previous_id,) for previous_id, step_id in pairwise(step_ids)}
    dependencies |= _resolve_references(steps, after_nodes, ids_by_release_name)
    resolved_steps = dict(steps)
    for step_id in _sort_topologically(dependencies, after_nodes):
        required_ids: set[str] = set()
        ancestor_ids: set[str] = set()
        for predecessor_id in dependencies[step_id]:
            predecessor = resolved_steps[predecessor_id]
            # An optional step can be skipped, so its requirements are inherited instead.
            required_ids.update(predecessor.required_ids if predecessor.optional else [predecessor_id])
            ancestor_ids.update([predecessor_id], predecessor.ancestor_ids)
        resolved_steps[step_id] = replace(
            steps[step_id],
            after_ids=dependencies[step_id],
            required_ids=frozenset(required_ids),
            ancestor_ids=frozenset(ancestor_ids),
        )
    return tuple(resolved_steps.values())


def _resolve_references(
    steps: Mapping[str, Step], after_nodes: Mapping[str, yaml.Node], ids_by_release_name: Mapping[str, str]
) -> dict[str, tuple[str, ...]]:
    """Return the ids that each `after` names. Each node is resolved once, however many YAML aliases refer to it."""
    ids_by_change = defaultdict(list)
    for step in steps.values():
        ids_by_change[step.change].append(step.id)

    @cache
    def resolve_item(node: yaml.Node) -> str:
        text = parse_scalar(node, "after")
        if not text:
            raise make_error(node, "`after` names no step; write `after: []` for a step that can be done at any time")
        if text in steps:
            return text
        matching_ids = ids_by_change[Change.parse_stored(text)]
        if len(matching_ids) == 1:
            return matching_ids[0]
        if step_id := ids_by_release_name.get(text) or ids_by_release_name.get(compute_stored_id(text)):
            return step_id
        raise make_error(node, f"`after` names {text!r}, which is no step's id{format_suggestion(text, steps)}")

    @cache
    def resolve_list(node: yaml.Node) -> tuple[str, ...]:
        item_nodes = node.value if isinstance(node, yaml.SequenceNode) else [node]
        return tuple(dict.fromkeys(map(resolve_item, item_nodes)))

    return {step_id: resolve_list(node) for step_id, node in after_nodes.items()}


def _sort_topologically(dependencies: Mapping[str, tuple[str, ...]], after_nodes: Mapping[str, yaml.Node]) -> list[str]:
    try:
        return list(graphlib.TopologicalSorter(dependencies).static_order())
    except graphlib.CycleError as error:
        cycle_ids = error.args[1][:-1]  # The list ends with its first id again.
        node = next(after_nodes[step_id] for step_id in cycle_ids if step_id in after_nodes)
        raise make_error(node, f"these steps wait for each other: {', '.join(cycle_ids)}") from error
