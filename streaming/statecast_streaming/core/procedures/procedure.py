"""A procedure: steps, and the order that they must keep."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from statecast_streaming.core.language import Change


@dataclass(frozen=True)
class Step:
    """One change of a procedure, with its position in the dependency graph."""

    id: str
    title: str
    change: Change
    optional: bool
    after_ids: tuple[str, ...]
    """The steps that directly precede it."""
    required_ids: frozenset[str]
    """`after_ids`, with each optional step replaced by the steps that it requires."""
    ancestor_ids: frozenset[str]
    """The transitive closure of `after_ids`."""


@dataclass(frozen=True)
class Procedure:
    """A parsed procedure file. Its steps are in the file's order."""

    name: str
    steps: tuple[Step, ...]
    repeat: bool
    """Whether a new round begins when every step is finished."""
    source: bytes
    """The content of the file."""

    def rename_steps(self, step_ids: Sequence[str]) -> Procedure:
        """Return the procedure with these ids for its steps, in order."""
        new_ids = {step.id: step_id for step, step_id in zip(self.steps, step_ids, strict=True)}
        steps = tuple(
            replace(
                step,
                id=new_ids[step.id],
                after_ids=tuple(new_ids[step_id] for step_id in step.after_ids),
                required_ids=frozenset(new_ids[step_id] for step_id in step.required_ids),
                ancestor_ids=frozenset(new_ids[step_id] for step_id in step.ancestor_ids),
            )
            for step in self.steps
        )
        return replace(self, steps=steps)
