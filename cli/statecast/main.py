"""The entry point of the `statecast` command."""

import os
import signal
import sys

from typer import Typer

from statecast.commands import (
    demo,
    distances,
    engine,
    events,
    label,
    mine,
    publish,
    replay,
    search,
    serve,
    teach,
    token,
    verify,
)
from statecast.commands.eval import eval_app
from statecast.commands.train import train_app
from statecast.usage import RootGroup
from statecast_streaming.logs import set_up_logging

app = Typer(
    help="Object states and the next change, in real time, from live first-person video.",
    cls=RootGroup,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("demo")(demo.run_demo)
app.command("serve")(serve.run_server)
app.command("token")(token.print_token)
app.command("publish")(publish.publish_source)
app.command("events")(events.print_events)
app.command("verify")(verify.verify_instruction)
app.command("replay")(replay.replay_files)
app.command("label")(label.label_source)
app.command("teach")(teach.teach_change)
app.command("mine")(mine.mine_changes)
app.command("search")(search.search_recordings)
app.command("distances")(distances.print_distances)
app.add_typer(train_app, name="train")
app.add_typer(eval_app, name="eval")
app.add_typer(engine.app, name="engine")


def run() -> None:
    """Run the command in `sys.argv`. An error that a user can act on prints one line, and exits with status 1."""
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # No subprocess uses gRPC.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    set_up_logging()
    # SIGTERM then runs the same cleanup as SIGINT.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        app()
    except Exception as error:
        from statecast.printing import print_error
        from statecast_client import StatecastError as ClientError
        from statecast_engines.engine import EngineError
        from statecast_streaming.errors import StatecastError

        if not isinstance(error, StatecastError | ClientError | EngineError | OSError | UnicodeEncodeError):
            raise
        print_error(error)
        sys.exit(1)
