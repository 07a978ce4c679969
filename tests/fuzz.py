"""Mutates a valid input for each parser. Any exception but a StatecastError is a failure. Not part of CI.

python tests/fuzz.py [SECONDS of CPU time for each parser]
"""

import asyncio
import inspect
import logging
import random
import sys
import time
import traceback
from pathlib import Path
from tempfile import TemporaryDirectory

from statecast_proto.json_format import format_json
from statecast_proto.v1 import service_pb2 as api
from statecast_proto.v1.storage_pb2 import Command
from statecast_streaming.errors import StatecastError
from statecast_streaming.ingest.pushed_frames import PushSession
from statecast_streaming.ingest.webrtc.whip_session import WhipOffer, WhipSession
from statecast_streaming.offline.replay import replay_file
from statecast_streaming.runtime.commands import prepare_command
from statecast_streaming.server.rpcs import parse_binary_request, parse_json_request
from statecast_streaming.server.security.access import authenticate_header, create_limited_token
from statecast_streaming.settings import Settings
from statecast_streaming.storage.event_files import read_events
from statecast_streaming.storage.table_columns import Columns
from statecast_streaming.storage.tables import read_table
from support.fakes import LAYOUTS, create_fake_models
from support.media import create_phase_image
from support.paths import REPOSITORY_ROOT
from support.rpc import build_push_requests, push_script
from support.servers import start_test_server
from support.webrtc import create_sender

DEFAULT_SECONDS_PER_PARSER = 10
# Bytes that have a special meaning in at least one of the formats.
SPECIAL_TOKENS = [
    *(bytes([byte]) for byte in b"-:,;[]{}\"'&*!?#%\\= \n\t\0\xff"),
    *(b"\xc3\xa9", b"\\ud800", b"null", b"1e999", b"-1", b"nan", b"9" * 30),
]
SECRET = "a-secret-of-some-length"
WATCH_JSON = b'{"stream": "a", "watch": {"change": "Switching the lamp on", "region": {"right": 1, "bottom": 0.5}}}'
REPORT_JSON = b'{"verb": "turn off", "noun": "tap", "kind": "KIND_OTHER", "startOffset": "1.5s"}'
SETTINGS_TOML = b"""\
rate = 2
watch = ["a.change"]
udp-ports = "1-2"
ice-server = "turn:a:b@c:1"
allow-origin = "http://a:1"
record = "~/a\""""


def mutate_bytes(content, generator):
    """Return `content` with a few random ranges deleted or replaced."""
    content = bytearray(content)
    for _ in range(generator.choice([1, 1, 2, 4])):
        target_index = generator.randrange(len(content) + 1)
        source_index = generator.randrange(len(content) + 1)
        replacements = [
            b"",
            generator.randbytes(1),
            generator.choice(SPECIAL_TOKENS),
            content[source_index : source_index + generator.randrange(40)],
        ]
        content[target_index : target_index + generator.choice([0, 1, 1, 1, 8])] = generator.choice(replacements)
    return bytes(content)


async def answer_offer(content):
    offer = WhipOffer("fuzz", content.decode(errors="replace"), "127.0.0.1")
    session = WhipSession(LAYOUTS, Settings(), offer, lambda *_: None, lambda *_: None)
    await session.create_answer()
    session.end()
    await session.run()


def sample_pushed_frame(content):
    PushSession(LAYOUTS, 4).sample_frame(parse_binary_request("PushFrame", content))


def read_start_offsets(path):
    return [row.get_seconds("start") for row in read_table(path, Columns(["start"]))]


async def build_targets(scratch_directory):
    """Return a valid input and the function that parses it, by the name of the format."""
    models = create_fake_models()
    async with start_test_server(models, record=scratch_directory) as server, create_sender(has_audio=True) as peer:
        await push_script(server.rpc, "iiiittttEEEE")
        request = api.TeachRequest(stream="bench", start_offset={"seconds": 1}, end_offset={"seconds": 2})
        change_file = (await server.rpc.Teach(request)).taught
        offer = peer.localDescription.sdp
    recording_path = next(scratch_directory.glob("*.mcap"))
    event_lines = "\n".join(map(format_json, replay_file(recording_path, models, [], 4)))
    procedure = (REPOSITORY_ROOT / "examples" / "procedures" / "tea.yaml").read_bytes()
    raw_frame = api.PushFrameRequest(raw={"width": 4, "height": 2, "format": "nv12", "data": bytes(12)})
    authorization = f"Bearer {create_limited_token(SECRET, 'a', ['publish'], 1e6)}"

    def write_input(content):
        path = scratch_directory / "input"
        path.write_bytes(content)
        return path

    def apply_command(**action):
        stream = models.create_stream("fuzz")
        prepare_command(models, Command(**action)).apply(stream)
        (encoder_features,) = models.encoder.encode_images([create_phase_image("i")])
        stream.process_encoder_features(0, encoder_features)
        format_json(stream.get_state())

    return {
        "procedure": (procedure, lambda content: apply_command(set_procedure=content)),
        "change file": (change_file, lambda content: apply_command(add_watch={"taught": content})),
        "JSON watch": (
            WATCH_JSON,
            lambda content: apply_command(add_watch=parse_json_request("AddWatch", content).watch),
        ),
        "JSON report": (
            REPORT_JSON,
            lambda content: apply_command(report_action=parse_json_request("ReportAction", content)),
        ),
        "JPEG frame": (build_push_requests("i")[0].SerializeToString(), sample_pushed_frame),
        "raw frame": (raw_frame.SerializeToString(), sample_pushed_frame),
        "offer": (offer.encode(), answer_offer),
        "token": (authorization.encode(), lambda content: authenticate_header(SECRET, content.decode("latin-1"))),
        "settings": (SETTINGS_TOML, lambda content: Settings.from_flags(write_input(content))),
        "events": (
            event_lines[:1500].rpartition("\n")[0].encode(),
            lambda content: list(read_events(write_input(content))),
        ),
        "recording": (
            recording_path.read_bytes(),
            lambda content: list(replay_file(write_input(content), models, [], 4)),
        ),
        "table": (b"video,start,verb\nv,1.5,take\n", lambda content: read_start_offsets(write_input(content))),
    }


async def call_parser(parse, content):
    result = parse(content)
    if inspect.isawaitable(result):
        await result


async def fuzz_parser(name, valid_input, parse, generator, cpu_seconds):
    """Print each distinct failure, and return their count. Raise if `valid_input` itself is refused."""
    await call_parser(parse, valid_input)
    failures = set()
    input_count = 0
    deadline = time.process_time() + cpu_seconds
    while time.process_time() < deadline:
        content = mutate_bytes(valid_input, generator)
        input_count += 1
        try:
            await call_parser(parse, content)
        except StatecastError:
            continue
        except Exception as error:
            failure = (type(error), str(traceback.extract_tb(error.__traceback__)[-1]))
            if failure not in failures:
                failures.add(failure)
                print(name, content[:300], *traceback.format_exception(error, limit=-3), sep="\n")
    print(f"{name}: {input_count} inputs", flush=True)
    return len(failures)


async def fuzz_all_parsers(seconds_per_parser):
    """Return the number of distinct failures."""
    logging.disable()
    generator = random.Random(0)
    failure_count = 0
    with TemporaryDirectory() as scratch_directory:
        for name, (valid_input, parse) in (await build_targets(Path(scratch_directory))).items():
            failure_count += await fuzz_parser(name, valid_input, parse, generator, seconds_per_parser)
    return failure_count


if __name__ == "__main__":
    sys.exit(asyncio.run(fuzz_all_parsers(float(sys.argv[1]) if sys.argv[1:] else DEFAULT_SECONDS_PER_PARSER)))
