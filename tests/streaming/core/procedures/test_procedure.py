import pytest

from statecast_proto.v1 import events_pb2 as pb
from statecast_streaming.core.anticipation.actions import Action
from statecast_streaming.core.procedures.procedure_controller import TARGET_STEP_WATCH_COUNT
from statecast_streaming.errors import Conflict, NotFound
from support.events import get_phase_names
from support.paths import REPOSITORY_ROOT
from support.scripted_stream import ScriptedStream

EXAMPLES_DIRECTORY = REPOSITORY_ROOT / "examples" / "procedures"
TEA_YAML = (EXAMPLES_DIRECTORY / "tea.yaml").read_text()
LINEAR_YAML = "[open box, fold towel, put towel, close box]"


class ProcedureStream(ScriptedStream):
    def __init__(self, models, procedure):
        super().__init__(models, procedure=procedure)

    @property
    def statuses(self):
        return [format_status(step.status) for step in self.state.procedure.steps]

    def report_actions(self, *texts):
        """Report each action, and return the formatted step changes."""
        events = []
        for text in texts:
            events += self.stream.report_action(Action.parse(text))
        return format_step_changes(events)


def format_status(status):
    return pb.StepStatus.Name(status).removeprefix("STEP_STATUS_").lower()


def format_step_changes(events):
    """Return the id, the status and any missing step ids of each step event, joined by spaces."""
    changes = [event.step for event in events if event.HasField("step")]
    return [
        " ".join([change.step.id, format_status(change.step.status), *change.missing_step_ids]) for change in changes
    ]


def test_a_watched_step_starts_and_completes_and_its_end_holds(models):
    scripted = ProcedureStream(models, "- open drawer")
    assert format_step_changes(scripted.play_script("iiiittttEEEEEEE")) == [
        "open drawer started",
        "open drawer completed",
    ]
    assert (scripted.state.procedure.current_step_id, scripted.state.watches[0].phase) == ("", pb.PHASE_END)


def test_a_step_that_is_unwitnessed_or_abandoned_does_not_complete(models):
    assert format_step_changes(ProcedureStream(models, "- open drawer").play_script("EEEEEEEE")) == []
    scripted = ProcedureStream(models, "- open drawer")
    assert format_step_changes(scripted.play_script("iiiittttiiii")) == ["open drawer started"]
    assert scripted.statuses == ["ready"]


def test_the_same_change_twice_reaches_end_before_its_watch_restarts(models):
    scripted = ProcedureStream(models, "[slice bread, slice bread]")
    assert get_phase_names(scripted.play_script("iiiiEE"))[-1] == "END"
    assert format_step_changes(scripted.play_script("EEEEEEEE")) == []
    assert format_step_changes(scripted.play_script("iiiiiiiiEEE")) == ["slice bread 2 completed"]


def test_one_early_step_skips_nothing_but_a_second_does(models):
    scripted = ProcedureStream(models, LINEAR_YAML)
    assert scripted.report_actions("open box", "put towel") == [
        "open box completed",
        "put towel out_of_order fold towel",
    ]
    assert scripted.statuses == ["completed", "ready", "out_of_order", "ready"]
    assert scripted.report_actions("close box") == ["fold towel skipped", "close box completed"]
    assert scripted.report_actions("fold towel") == ["fold towel out_of_order"]


def test_branches_go_in_any_order_and_an_optional_step_blocks_nothing(models):
    scripted = ProcedureStream(models, TEA_YAML)
    step_changes = scripted.report_actions("open cabinet", "take spoon", "fill kettle", "switch on kettle", "fill cup")
    assert [step.rpartition(" ")[2] for step in step_changes] == ["completed"] * 4
    scripted = ProcedureStream(models, "[open box, {change: wipe box, optional: yes}, close box]")
    assert scripted.report_actions("open box", "close box")[1:] == ["wipe box skipped", "close box completed"]


def test_repeating_a_finished_step_does_not_complete_a_later_step_with_the_same_change(models):
    scripted = ProcedureStream(models, "[open box, close box, open box]")
    assert scripted.report_actions("open box", "open box") == ["open box completed"]


def test_a_repeating_procedure_starts_a_new_round(models):
    scripted = ProcedureStream(models, f"repeat: true\nsteps: {LINEAR_YAML}")
    assert len(scripted.report_actions(*["open box", "fold towel", "put towel", "close box"] * 2)) == 8
    assert (scripted.state.procedure.round, scripted.state.procedure.current_step_id) == (3, "open box")


@pytest.mark.parametrize("missed_index", range(4))
def test_a_round_with_a_missed_step_does_not_affect_the_next(models, missed_index):
    scripted = ProcedureStream(models, f"repeat: true\nsteps: {LINEAR_YAML}")
    round_steps = LINEAR_YAML.strip("[]").split(", ")
    scripted.report_actions(*round_steps[:missed_index], *round_steps[missed_index + 1 :])
    assert scripted.report_actions(*round_steps)[-4:] == [f"{step} completed" for step in round_steps]
    assert scripted.state.procedure.round == 3


def test_an_optional_last_step_belongs_to_the_current_round(models):
    scripted = ProcedureStream(models, "repeat: true\nsteps: [open box, {change: wipe box, optional: true}]")
    step_changes = scripted.report_actions("open box", "wipe box", "open box", "open box")
    assert [step.rpartition(" ")[2] for step in step_changes] == [*["completed"] * 3, "skipped", "completed"]


def test_a_slow_action_that_was_reported_as_it_began_completes_one_step(models):
    scripted = ProcedureStream(models, "[open drawer, open drawer]")
    scripted.play_script("iiii")
    scripted.report_actions("open drawer")
    scripted.play_script("iiii" + "t" * 60 + "EEEE")
    assert len(scripted.state.history) == 1
    assert scripted.statuses[1] != "completed"


def test_a_step_set_by_hand_persists_across_frames_and_a_resent_procedure(models):
    scripted = ProcedureStream(models, TEA_YAML)
    scripted.apply_command(set_step={"step_id": "open cabinet"})
    scripted.play_script("iiii")
    assert scripted.apply_command(set_procedure=TEA_YAML.encode()) == []
    assert scripted.state.procedure.current_step_id == "open cabinet"


def test_a_step_is_set_by_hand_forwards_and_back(models):
    scripted = ProcedureStream(models, LINEAR_YAML)
    events = scripted.apply_command(set_step={"step_id": "put towel", "completed": True})
    assert format_step_changes(events) == ["open box skipped", "fold towel skipped", "put towel completed"]
    assert all(event.step.by_hand for event in events if event.HasField("step"))
    scripted.apply_command(set_step={"step_id": "fold towel"})
    assert scripted.statuses == ["skipped", "started", "blocked", "blocked"]
    with pytest.raises(NotFound):
        scripted.apply_command(set_step={"step_id": "paint box"})


def test_only_the_nearest_steps_have_watches_which_are_removed_with_the_procedure(models):
    scripted = ProcedureStream(models, str([f"open box{index}" for index in range(20)]))
    scripted.apply_command(add_watch={"id": "client", "change": "open box6"})
    scripted.report_actions(*(f"open box{index}" for index in range(5)))
    managed_ids = {f"open box{index}" for index in range(4, 5 + TARGET_STEP_WATCH_COUNT)} - {"open box6"}
    assert {watch.watch_id for watch in scripted.state.watches} == managed_ids | {"client"}
    with pytest.raises(Conflict):
        scripted.apply_command(remove_watch="open box5")
    scripted.apply_command(remove_procedure={})
    assert [watch.watch_id for watch in scripted.state.watches] == ["client"]
    assert not scripted.state.anticipation.used_procedure


def test_the_ready_step_is_anticipated_for_as_long_as_the_procedure_is_followed(models):
    scripted = ProcedureStream(models, LINEAR_YAML)
    scripted.report_actions("open box")
    anticipation = scripted.state.anticipation
    assert (anticipation.kinds[0].kind, anticipation.actions[0].verb, anticipation.used_procedure) == (
        pb.KIND_DEFORM,
        "fold",
        True,
    )
    assert sum(kind.probability for kind in anticipation.kinds) == pytest.approx(1, abs=1e-3)
    scripted.report_actions(*["stir soup", "take spoon"] * 6)
    assert next(kind for kind in scripted.state.anticipation.kinds if kind.kind == pb.KIND_DEFORM).probability < 0.4


@pytest.mark.parametrize("path", sorted(EXAMPLES_DIRECTORY.iterdir()), ids=lambda path: path.name)
def test_each_example_can_be_completed_in_file_order(models, path):
    scripted = ProcedureStream(models, path.read_text())
    changes = [step.change for step in scripted.state.procedure.steps]
    assert [step.rpartition(" ")[2] for step in scripted.report_actions(*changes)] == ["completed"] * len(changes)
