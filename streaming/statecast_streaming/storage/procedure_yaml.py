"""Reads the YAML nodes of a procedure file. Nodes carry line numbers, so every error names its line.

Every scalar is read as text, so `id: 1` is not a number and `title: No` is not a boolean.
"""

from collections.abc import Sequence

import yaml

from statecast_streaming.core.language import MAX_TEXT_LENGTH
from statecast_streaming.errors import InvalidInput

BOOLEANS_BY_TEXT = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
NO_BREAK_SPACE = "\u00a0".encode()

type Fields = dict[str, yaml.Node]
"""The values of a mapping, by lower-case key."""


def compose_document(content: bytes) -> yaml.Node:
    """Return the root node. Raises `InvalidInput` if `content` is empty or is not YAML."""
    try:
        root: yaml.Node | None = yaml.compose(content, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        advice = "; replace the file's no-break spaces with plain ones" if NO_BREAK_SPACE in content else ""
        raise InvalidInput(f"line {line_number}: not valid YAML: {error.problem}{advice}") from error
    except yaml.YAMLError as error:
        raise InvalidInput("a procedure must be plain text in UTF-8; in a JSON call, that text in base64") from error
    except (RecursionError, ValueError, OverflowError) as error:
        raise InvalidInput("not valid YAML: it nests too deeply, or has an impossible escape") from error
    if root is None:
        raise InvalidInput("the procedure is empty")
    return root


def parse_mapping(node: yaml.Node, allowed_keys: Sequence[str]) -> Fields:
    """Return a mapping's fields. Raises `InvalidInput` for another kind of node, or an unknown or repeated key."""
    if not isinstance(node, yaml.MappingNode):
        raise make_error(node, f"expected keys such as `{allowed_keys[-1]}:` here")
    fields: Fields = {}
    for key_node, value_node in node.value:
        key = parse_scalar(key_node, "a key").lower()
        if key not in allowed_keys:
            raise make_error(key_node, f"unknown key {key!r}; the keys here are {', '.join(allowed_keys)}")
        if key in fields:
            raise make_error(key_node, f"`{key}` is given twice")
        fields[key] = value_node
    return fields


def parse_scalar(node: yaml.Node, name: str) -> str:
    """Return a scalar's text with its white space collapsed. Raises `InvalidInput`, whose message calls it `name`."""
    if not isinstance(node, yaml.ScalarNode) or len(node.value) > MAX_TEXT_LENGTH:
        raise make_error(node, f"{name} must be text of at most {MAX_TEXT_LENGTH} characters")
    text = " ".join(node.value.split())
    if any("\ud800" <= character <= "\udfff" for character in text):
        raise make_error(node, f"{name} holds half of a surrogate pair; type the character itself")
    return text


def get_text(fields: Fields, key: str) -> str:
    """Return a field's text, or the empty string if it is absent. Raises as `parse_scalar` does."""
    return parse_scalar(fields[key], key) if key in fields else ""


def get_boolean(fields: Fields, key: str) -> bool:
    """Return a field as a boolean, which is false if it is absent or empty. Raises `InvalidInput`."""
    text = get_text(fields, key).lower() or "false"
    if text not in BOOLEANS_BY_TEXT:
        raise make_error(fields[key], f"{key} must be true or false, not {text!r}")
    return BOOLEANS_BY_TEXT[text]


def make_error(node: yaml.Node, cause: str) -> InvalidInput:
    """Return an error that names the line on which `node` starts."""
    return InvalidInput(f"line {node.start_mark.line + 1}: {cause}")
