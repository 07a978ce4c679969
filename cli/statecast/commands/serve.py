"""`statecast serve`."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from statecast import options

if TYPE_CHECKING:
    from statecast_streaming.server.startup import Server
    from statecast_streaming.settings import Settings


def run_server(
    host: options.Host = None,
    http_port: options.HttpPort = None,
    grpc_port: options.GrpcPort = None,
    watch: options.Watches = None,
    procedure: options.Procedure = None,
    rate: options.Rate = None,
    engine: options.Engine = None,
    encoder: options.Encoder = None,
    exact: options.Exact = None,
    cores: Annotated[int | None, Option(help="The most that OpenVINO's encoder may use. [default: all]")] = None,
    state_model: options.StateModel = None,
    anticipator_model: options.AnticipatorModel = None,
    verifier: options.Verifier = None,
    verifier_model: options.VerifierModel = None,
    next_state_model: Annotated[Path | None, Option(help="Predict next states with this adapter.")] = None,
    udp_ports: Annotated[
        str | None, Option(metavar="FIRST-LAST", help="Ports for video, one per publisher. [default: any]")
    ] = None,
    advertise: Annotated[
        str | None, Option(help="The IP address that publishers send video to, if a NAT is between.")
    ] = None,
    ice_server: Annotated[
        list[str] | None, Option(help="stun:HOST[:PORT] or turn:USER:PASSWORD@HOST[:PORT]. Repeatable.")
    ] = None,
    token: options.Token = None,
    certificate: Annotated[Path | None, Option(help="A PEM chain. [default: off loopback, one is made]")] = None,
    private_key: Annotated[Path | None, Option(help="The certificate's key.")] = None,
    insecure: Annotated[
        bool | None, Option("--insecure", help="Off loopback, make no certificate and no token.")
    ] = None,
    allow_origin: Annotated[list[str] | None, Option(help="Let web pages from this origin call the server.")] = None,
    state_folder: options.StateDirectory = None,
    record: Annotated[Path | None, Option(metavar="FOLDER", help="Record each stream to an MCAP file here.")] = None,
    record_features_only: Annotated[bool | None, Option("--record-features-only", help="Keep no images.")] = None,
    record_limit_gb: Annotated[
        float | None, Option(help="Pause recording while the directory holds this. [default: 20]")
    ] = None,
    play: Annotated[
        Path | None, Option(help="Load no model, and play this recording's or --json file's events to every stream.")
    ] = None,
    workers: Annotated[int | None, Option(help="Spread the streams over this many Ray actors.")] = None,
    cluster: options.Cluster = None,
    max_streams: Annotated[int | None, Option(help="Loaded at once, on each worker. [default: 256]")] = None,
    capacity: Annotated[
        int | None, Option(help="Streams that may send video at once, on each worker. [default: measured]")
    ] = None,
    idle_seconds: Annotated[
        float | None, Option(help="Until an unused stream is unloaded; 0 for never. [default: 3600]")
    ] = None,
    log_format: Annotated[str | None, Option(metavar="text|json", help="[default: text]")] = None,
    config: options.Config = None,
) -> None:
    """Take video, and give events over gRPC and HTTP. Port 0 picks a free one."""
    flags = dict(locals())
    with suppress(KeyboardInterrupt):  # An interrupt during startup is a normal exit.
        from statecast_streaming.launcher.serving import serve_until_stopped
        from statecast_streaming.settings import Settings

        settings = Settings.from_flags(**flags)
        serve_until_stopped(settings, on_started=lambda server: _print_connection_details(server, settings))


def _print_connection_details(server: Server, settings: Settings) -> None:
    """Print the addresses and the credential files. The token is omitted, because standard output is often logged."""
    from statecast_streaming.server.security.credentials import list_server_addresses

    credentials = server.credentials
    lines = [
        f"Serving HTTP on {server.http_url} and gRPC on {server.grpc_target}",
        f"Console: {server.http_url.with_host(list_server_addresses(settings)[0])}/",
        f"State: in {settings.state_directory or 'memory, until the server stops'}",
    ]
    if credentials.token_file:
        lines.append(f"Token: in {credentials.token_file}. Clients take it as STATECAST_TOKEN.")
    if tls_files := credentials.tls:
        lines.append(f"Certificate: {tls_files.certificate}. Clients take a copy's path as STATECAST_CERTIFICATE.")
        lines.append(f"Its SHA-256 fingerprint: {tls_files.fingerprint}")
    if settings.insecure and not credentials.token:
        lines.append("There is no token: anyone who reaches these ports can publish, read and delete.")
    print(*lines, sep="\n", flush=True)
