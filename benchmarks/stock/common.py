"""What the stock pipelines share: SigLIP 2 as published, and events in the form that `capacity.py` reads.

Nothing here imports Statecast, so it also runs in FastRTC's environment. There is no state model.
"""

import asyncio
import json
import sys
from collections import defaultdict
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import aioice.ice
import numpy as np
from aiohttp import web

ONNX_PATH = Path.home() / ".cache" / "statecast-benchmarks" / "siglip2.onnx"
SAMPLE_RATE_HZ = 4
IMAGE_SIZE = 224
# For each stream, the offsets in seconds of analysed frames whose observations have not been sent yet.
offset_queues: dict[str, asyncio.Queue[float]] = defaultdict(asyncio.Queue)


def load_encoder(engine_name: str) -> Callable[[Any], object]:
    """Return a function from an RGB image, `IMAGE_SIZE` pixels square, to its embedding, on `torch` or `openvino`."""
    if engine_name == "torch" or not ONNX_PATH.exists():
        import open_clip
        import torch

        tower = open_clip.create_model("ViT-B-16-SigLIP2", "webli").visual.eval().requires_grad_(False)
        if engine_name == "torch":
            return lambda image: tower(torch.from_numpy(_normalize_image(image)))
        ONNX_PATH.parent.mkdir(parents=True, exist_ok=True)
        torch.onnx.export(tower, (torch.zeros(1, 3, IMAGE_SIZE, IMAGE_SIZE),), ONNX_PATH, verbose=False)
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # Importing it sends usage statistics.
    import openvino

    model = openvino.Core().compile_model(ONNX_PATH, "CPU")
    return lambda image: model(_normalize_image(image))


def _normalize_image(image: Any) -> Any:
    return np.ascontiguousarray(image.transpose(2, 0, 1)[None], np.float32) / 127.5 - 1


def run_http_server(create_answer: Callable[[str, str], Awaitable[str]], port: int) -> None:
    """Serve WHIP, events and health on loopback. `create_answer` maps a stream's name and SDP offer to the answer."""

    async def handle_whip(request: web.Request) -> web.Response:
        return web.Response(status=201, text=await create_answer(request.match_info["name"], await request.text()))

    async def handle_events(request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            offset = await offset_queues[request.match_info["name"]].get()
            event = {"offset": f"{offset}s", "observation": {}}
            await response.write(f"data: {json.dumps(event)}\n\n".encode())

    async def handle_health(request: web.Request) -> web.Response:
        return web.Response()

    aioice.ice.get_host_addresses = lambda use_ipv4, use_ipv6: ["127.0.0.1"]
    app = web.Application()
    app.add_routes(
        [
            web.post("/v1/streams/{name}/whip", handle_whip),
            web.get("/v1/streams/{name}/events", handle_events),
            web.get("/healthz", handle_health),
        ]
    )
    web.run_app(app, host="127.0.0.1", port=port, print=None, handler_cancellation=True)
