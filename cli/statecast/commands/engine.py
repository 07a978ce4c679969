"""`statecast engine build|info`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option, Typer, echo

from statecast import options

app = Typer(help="Prepare and inspect the engine that runs the image encoder.", no_args_is_help=True)


@app.command("build")
def build_engine(
    engine: options.Engine = None,
    encoder: options.Encoder = None,
    verifier: Annotated[
        str | None, Option(metavar="local|none", help="With `local`, also prepare its video model. [default: local]")
    ] = None,
    compute_capability: Annotated[
        str | None,
        Option(metavar="X.Y", help="Build with TensorRT-RTX for a GPU that need not be here, such as 8.9."),
    ] = None,
    output: Annotated[
        Path | None,
        Option(metavar="DIR", file_okay=False, help="Also write the files here, to use as STATECAST_CACHE_DIR."),
    ] = None,
) -> None:
    """Download, build and check what `serve` would use, so that it starts quickly."""
    from statecast_engines.loading.prepare import copy_cache_entries, prepare_engine, prepare_text_model
    from statecast_streaming.runtime.models import export_small_models
    from statecast_streaming.runtime.verification.loading import prepare_verifier_engine
    from statecast_streaming.settings import Settings

    settings = Settings.from_flags(engine=engine, encoder=encoder, verifier=verifier)
    prepared_engine = prepare_engine(settings.encoder, settings.engine, compute_capability)
    video_engine = prepare_verifier_engine(settings, compute_capability)
    encoder_entries = prepared_engine.cache_entries + (video_engine.cache_entries if video_engine else [])
    model_entries = prepare_text_model(settings.encoder) + export_small_models(settings)
    if output:
        encoder_entries = copy_cache_entries(encoder_entries, output)  # Raises if the engine has no files.
        model_entries = copy_cache_entries(model_entries, output)
    _print_field("engine", prepared_engine.description)
    _print_field("reason", prepared_engine.reason)
    if video_engine:
        _print_field("verifier", video_engine.description)
    if prepared_engine.is_validated:
        _print_field("checked", "yes")
    else:
        _print_field("checked", "not yet: it is compared with torch when it is first served")
    for directory in [*encoder_entries, *model_entries]:
        for path in sorted(directory.iterdir()):
            _print_field("file", path)


@app.command("info")
def print_engine_info(
    engine: options.Engine = None,
    encoder: options.Encoder = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Say which engine `serve` would pick, and why. Nothing is downloaded or built."""
    from statecast_engines.loading.prepare import get_engine_info
    from statecast_streaming.settings import Settings

    settings = Settings.from_flags(engine=engine, encoder=encoder)
    engine_info = get_engine_info(settings.encoder, settings.engine)
    if as_json:
        echo(json.dumps(engine_info))
        return
    for key, value in engine_info.items():
        if value is not None:
            _print_field(key.replace("_", " "), value)
        elif key in ("gpu", "tensorrt"):
            _print_field(key, "none")


def _print_field(label: str, value: object) -> None:
    echo(f"{label:<12} {value}")
