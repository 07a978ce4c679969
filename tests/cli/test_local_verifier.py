"""The default verifier as users run it, with the real video model and the shipped head."""

import json
import shutil

import pytest

from statecast.sample import SAMPLE_VIDEO_PATH

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def use_default_verifier(monkeypatch):
    monkeypatch.delenv("STATECAST_VERIFIER")


def select_end_states(output):
    states = [json.loads(line).get("stateChanged", {}) for line in output.splitlines()]
    return [(state["change"], state["witnessed"], state["confirmedBy"]) for state in states if is_end(state)]


def is_end(state):
    return state.get("phase") == "PHASE_END"


def test_replay_confirms_only_the_action_that_happens(run_statecast):
    watches = [f"--watch={watch}" for watch in ("open drawer", "open fridge", "fill glass")]
    result = run_statecast("replay", SAMPLE_VIDEO_PATH, *watches, "--json")
    assert select_end_states(result.stdout) == [("open drawer", True, "local")]


def test_demo_reports_a_confirmed_completion(run_statecast):
    assert select_end_states(run_statecast("demo", "--json").stdout) == [("open drawer", True, "local")]


def test_a_head_is_fitted_on_episodes_and_not_scored_on_them(run_statecast, tmp_path):
    shutil.copy(SAMPLE_VIDEO_PATH, tmp_path / "a.mp4")
    table_path = tmp_path / "episodes.csv"
    table_path.write_text("file,instruction,outcome,unfinished_until\na.mp4,open drawer,success,3.4\n")
    report = json.loads(run_statecast("eval", "states", table_path, "--verifier", "--json").stdout)
    assert (report["action"]["open"]["cascade, caught"], report["action"]["open"]["cascade, false"]) == (100, 0)
    head_path = tmp_path / "head.safetensors"
    run_statecast("train", "states", table_path, "--verifier", "--output", head_path)
    result = run_statecast("eval", "states", table_path, "--verifier", "--model", head_path, expected_status=1)
    assert "trained on all 1" in result.stderr
