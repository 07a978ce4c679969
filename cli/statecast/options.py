"""Options and arguments that several commands share.

An option that maps to a setting defaults to None, so that its variable or the settings file can supply the value.
"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

PhaseName = Literal["initial", "transitioning", "end"]
PAGE_SUFFIXES = (".html", ".htm")

Watches = Annotated[
    list[str] | None,
    Option(
        "--watch",
        metavar="W",
        help='A change in words, such as "open drawer", a .change file, or a watch as JSON. Repeatable.',
    ),
]
Rate = Annotated[float | None, Option(help="Frames analysed each second. [default: 4]")]
Fps = Annotated[
    float | None, Option(help="The frame rate of a directory of frames, or of a pattern such as frame_%06d.jpg.")
]
Engine = Annotated[str | None, Option(metavar="auto|tensorrt|openvino|torch", help="[default: auto]")]
Encoder = Annotated[str | None, Option(help="An open_clip ARCHITECTURE/TAG. [default: ViT-B-16-SigLIP2/webli]")]
Exact = Annotated[
    bool | None, Option("--exact", help="Encode in fp32 at the encoder's own size. Several times slower.")
]
StateModel = Annotated[Path | None, Option(help="Use this state model in place of the shipped one.")]
AnticipatorModel = Annotated[Path | None, Option(help="Use this anticipator in place of the shipped one.")]
Verifier = Annotated[
    str | None,
    Option(
        metavar="local|none|URL",
        help="What confirms a completion: a video model on this machine, nothing, or an OpenAI-compatible API. "
        "The API is sent images, and its key is read from STATECAST_VERIFIER_KEY. [default: local]",
    ),
]
VerifierModel = Annotated[
    str | None,
    Option(metavar="NAME", help="The model at the verifier's URL, or for `local` a head to use for the shipped one."),
]
Host = Annotated[str | None, Option(help="The server's address. [default: 127.0.0.1]")]
HttpPort = Annotated[int | None, Option(help="The server's port for WHIP and Server-Sent Events. [default: 8080]")]
GrpcPort = Annotated[int | None, Option(help="The server's port for gRPC. [default: 50051]")]
Json = Annotated[bool, Option("--json", help="Print JSON, one object on each line, and nothing else.")]
Observations = Annotated[bool, Option("--observations", help="Also print each analysed frame's probabilities.")]
Procedure = Annotated[Path | None, Option(help="Follow the steps in this YAML file.")]
Token = Annotated[str | None, Option(help="Other users can see a flag, so prefer STATECAST_TOKEN.")]
StateDirectory = Annotated[
    str | None,
    Option(
        metavar="FOLDER|none",
        help="Where streams and credentials outlive the server; `none` keeps streams in memory. "
        "[default: one for each HTTP port, in the user's state directory]",
    ),
]
Cluster = Annotated[str | None, Option(help="The Ray cluster's address. [default: a private Ray]")]
Config = Annotated[Path | None, Option(help="A TOML file of settings. Flags and variables win over it.")]
Overwrite = Annotated[bool, Option("--overwrite", "--force", help="Replace the output if it exists.")]

# Commands that connect to a server.
TrustedCertificate = Annotated[Path | None, Option(help="The server's certificate, if it is self-signed.")]
DisableTls = Annotated[bool | None, Option("--insecure", help="Use no TLS, though the server is off loopback.")]

# Commands that mine, train and evaluate.
LanguageModel = Annotated[
    str | None,
    Option(help="Reads transcripts: a local model, the endpoint's, or none to match verbs. [default: SmolLM2-360M]"),
]
Endpoint = Annotated[
    str | None, Option(metavar="URL", help="An OpenAI-compatible API. Its key is read from STATECAST_MINING_KEY.")
]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(help="Where torch runs.")]
ModelOutput = Annotated[Path, Option(help="The .safetensors file to write.", dir_okay=False)]
EvaluatedModel = Annotated[Path | None, Option(help="[default: the shipped model]")]
ActionData = Annotated[
    list[Path],
    Argument(
        metavar="DATA...",
        help="CSV tables of timed actions, directories with steps.csv and features/, or Ego4D's fho_main.json.",
    ),
]
FeatureEncoder = Annotated[
    str | None,
    Option(help="The encoder that the features came from. Only a server that runs it uses the visual stream."),
]
StepData = Annotated[Path, Argument(metavar="DATA", help="A directory with a steps.csv, and videos or their features.")]
