import pytest

from statecast_streaming.errors import InvalidInput
from statecast_streaming.storage.procedure_file import parse_procedure
from support.paths import REPOSITORY_ROOT

TEA_YAML = (REPOSITORY_ROOT / "examples" / "procedures" / "tea.yaml").read_text()


@pytest.mark.parametrize(
    "content",
    [
        ("\ufeff" + TEA_YAML.replace("\n", "\r\n")).encode(),
        TEA_YAML.encode("utf-16"),
        TEA_YAML.replace("after:", "After:").encode(),
    ],
)
def test_encoding_line_endings_and_key_case_do_not_change_the_steps(content):
    assert parse_procedure(content).steps == parse_procedure(TEA_YAML.encode()).steps


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("name: x", "line 1: a procedure needs `steps`"),
        ("steps:\n\t- open box", "line 2: not valid YAML"),
        ("steps:\n- open box\n- open", "line 3: 'open' needs a verb and an object"),
        ("steps:\n- open box\n- chnage: close box", "line 3: unknown key 'chnage'"),
        ("steps:\n- open box\n- change: close box\n  after: opn box", "line 4: .*did you mean 'open box'"),
        ("steps:\n- change: open box\n  after: close box\n- close box", "line 3: these steps wait for each other"),
        ("steps:\n- {id: a, change: open box}\n- {id: a, change: close box}", "line 3: another step has the id"),
        ("steps: [open box]\nsteps: [close box]", "line 2: `steps` is given twice"),
        ("version: 2\nsteps: [open box]", "line 1: this is procedure format 2"),
        ("repeat: often\nsteps: [open box]", "line 1: repeat must be true or false"),
        ("&a [*a]", "line 1: expected keys"),
        ("[" * 5000, "not valid YAML"),
        ("- open box\n" * 101, "1 to 100"),
        ("#" * 70_000, "64 KiB"),
    ],
    ids=lambda value: value[:20],
)
def test_an_invalid_file_is_refused_with_the_line_and_the_cause(text, message):
    with pytest.raises(InvalidInput, match=message):
        parse_procedure(text.encode())
