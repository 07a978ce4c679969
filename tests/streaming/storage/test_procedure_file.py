"""Procedure files with merged lines, refused words, stored ids and YAML aliases."""

import pytest

from statecast_streaming.errors import InvalidInput
from statecast_streaming.storage import procedure_dependencies
from statecast_streaming.storage.procedure_file import get_release_step_ids, parse_procedure
from statecast_streaming.storage.procedure_yaml import parse_scalar

MERGED_STEPS = [
    ("steps:\n- make tea\n  - boil water\n  - fill cup", "line 2: `change` continues to line 4"),
    ("steps:\n  - open drawer\n    towel folding\n  - close drawer", "line 2: `change` continues to line 3"),
    ("steps: [open drawer\n  close drawer]", "line 1: `change` continues to line 2"),
    ("steps:\n- |\n  open drawer\n  fold towel\n", "line 2: `change` continues"),
    ("steps: [drawer.change]", "line 1: 'drawer.change' is a file name.*--watch"),
    ("steps:\n- open drawer\n- Do not close the drawer", "line 3: .* is negated"),
]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *MERGED_STEPS,
        ("steps:\n- change: make tea\n  title: Tea\n    - boil water", "line 3: `title` continues to line 4"),
        ("steps:\n- make tea:\n  - boil water", "line 2: unknown key 'make tea'"),
        ("name:\u00a0Tea\nsteps: [open box]", "line 2: .*no-break spaces"),
        ("steps:\n  open drawer\n  close drawer", "line 2: a procedure needs `steps`"),
    ],
)
def test_merged_lines_and_refused_words_are_reported_with_their_line(text, message):
    with pytest.raises(InvalidInput, match=message):
        parse_procedure(text.encode())


@pytest.mark.parametrize("text", [text for text, _ in MERGED_STEPS])
def test_a_stored_procedure_opens_with_an_error_on_the_step(text):
    steps = parse_procedure(text.encode(), lenient=True).steps
    assert sum(bool(step.change.to_interpretation().error) for step in steps) == 1


def test_quoted_text_and_titles_may_span_lines():
    text = '- change: "open the\n    drawer"\n  title: Open it\n    wide\n- >\n  close the\n  drawer\n'
    steps = parse_procedure(text.encode()).steps
    assert [(step.id, step.title) for step in steps] == [
        ("open drawer", "Open it wide"),
        ("close drawer", "close the drawer"),
    ]


def test_synonyms_have_distinct_ids():
    steps = parse_procedure(b"[close drawer, shut drawer, Please close the drawer]").steps
    assert [step.id for step in steps] == ["close drawer", "shut drawer", "close drawer 2"]


def test_a_stored_procedure_resolves_the_released_ids():
    text = b"- Please open the box\n- please open box\n- {change: close box, after: please open box 2}"
    procedure = parse_procedure(text, lenient=True)
    assert procedure.steps[2].after_ids == ("open box 2",)
    assert get_release_step_ids(procedure) == {
        "please open box": "open box",
        "please open box 2": "open box 2",
        "close box": "close box",
    }


def test_an_aliased_list_is_resolved_once(monkeypatch):
    names = ", ".join(["&name Open the box", *["*name"] * 1999])
    text = (
        f"- open box\n- {{change: close box, after: &names [{names}]}}\n"
        + "- {change: fold cloth, after: *names}\n" * 98
    )
    parsed_names = []

    def record_parse(node, name):
        parsed_names.append(name)
        return parse_scalar(node, name)

    monkeypatch.setattr(procedure_dependencies, "parse_scalar", record_parse)
    steps = parse_procedure(text.encode()).steps
    assert [step.after_ids for step in steps[1:]] == [("open box",)] * 99
    assert parsed_names.count("after") == 1
