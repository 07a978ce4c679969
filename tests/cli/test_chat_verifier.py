"""`replay TABLE.csv --verifier URL`, from the table to the events, with the fake models and a fake chat server."""

import base64
import json

from typer.testing import CliRunner

from statecast.main import app
from statecast_streaming.runtime.models import Models
from support.chat_server import create_completion, start_chat_server
from support.fakes import load_fake_models
from support.media import write_scripted_video
from support.verifiers import read_phase_letter

# The estimator never sees the change, as with text that it cannot read: it is undecided, and then sees no object.
SCRIPT = "?" * 8 + "_" * 12
COMPLETED_TEXTS = ["Öffne die Schublade", "Hand waschen", "Open the drawer and put the toys in it"]
OTHER_TEXTS = ["把杯子放进水槽", "peel banana"]


def answer_question(body):
    """Confirm only `COMPLETED_TEXTS`, word for word, and only if the last image shows the final scene."""
    *image_parts, text_part = body["messages"][0]["content"]
    letter = read_phase_letter(base64.b64decode(image_parts[-1]["image_url"]["url"].partition(",")[2]))
    is_done = letter == SCRIPT[-1] and any(text in text_part["text"] for text in COMPLETED_TEXTS)
    return create_completion("done" if is_done else "before")


def test_the_server_decides_which_texts_complete(monkeypatch, tmp_path):
    monkeypatch.setattr(Models, "load", load_fake_models)
    write_scripted_video(tmp_path / "clip.mp4", SCRIPT)
    table_path = tmp_path / "trials.csv"
    rows = [f"clip.mp4,{text}" for text in (*COMPLETED_TEXTS, *OTHER_TEXTS)]
    table_path.write_text("\n".join(["file,watch", *rows]), encoding="utf-8")
    with start_chat_server(answer_question) as server:
        result = CliRunner().invoke(app, ["replay", str(table_path), "--json", "--verifier", server.url])
    assert result.exit_code == 0, result.stderr
    states = [json.loads(line).get("stateChanged", {}) for line in result.stdout.splitlines()]
    assert {state["watchId"]: state.get("witnessed") for state in states if state.get("phase") == "PHASE_END"} == {
        "öffne die schublade": True,
        "hand waschen": True,
        "open drawer, then put toys in drawer": True,
    }
