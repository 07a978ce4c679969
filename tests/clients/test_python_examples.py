import sys

import pytest

pytestmark = pytest.mark.slow

ASSERT_NO_SERVER_IMPORTS = (
    "\nimport sys; assert not {'statecast_streaming', 'statecast_engines', 'torch'} & set(sys.modules)"
)


async def test_documented_examples_run_without_server_imports(server, cycling_drawer, read_doc_examples, run_program):
    scripts = [
        example.replace("Client()", f"Client({server.grpc_address!r})") + ASSERT_NO_SERVER_IMPORTS
        for example in read_doc_examples("python.md", "python")
    ]
    wait_output, events_output, push_output = [await run_program(sys.executable, "-c", script) for script in scripts]
    assert float(wait_output) > 0.7
    assert events_output.startswith("open drawer at ")
    assert push_output == "True\n"
