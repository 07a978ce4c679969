# docker build --target cpu|gpu, described in docs/docker.md.
ARG PYTHON_IMAGE=python:3.14-slim-trixie
ARG CUDA_IMAGE=nvidia/cuda:13.0.1-devel-ubuntu24.04

FROM ${CUDA_IMAGE} AS cuda

FROM ${PYTHON_IMAGE} AS sources
ENV PATH=/opt/statecast/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python -m venv /opt/statecast
WORKDIR /src
COPY constraints.txt ./
# torch is most of the image, so it has a layer that outlives changes to the code. The default build carries CUDA.
ARG TORCH_INDEX_URL=""
RUN pip install --constraint constraints.txt ${TORCH_INDEX_URL:+--index-url "$TORCH_INDEX_URL"} torch torchvision

FROM sources AS cpu-packages
COPY . .
RUN pip install --constraint constraints.txt .

FROM sources AS gpu-packages
RUN apt-get update && apt-get install --yes --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*
# pycuda comes only as source. Without cuRAND it links to nothing of NVIDIA's but the driver, which the host lends.
RUN --mount=type=bind,from=cuda,source=/usr/local/cuda-13.0,target=/usr/local/cuda \
    printf 'CUDA_ROOT = "/usr/local/cuda"\nCUDA_ENABLE_CURAND = False\n' > "$HOME/.aksetup-defaults.py" \
    && pip install --constraint constraints.txt pycuda
COPY . .
RUN pip install --constraint constraints.txt ".[tensorrt]"

FROM ${PYTHON_IMAGE} AS runtime
RUN useradd --create-home --uid 10001 --user-group statecast \
    && install -d -m 0700 -o statecast -g statecast /var/cache/statecast /var/lib/statecast
ENV PATH=/opt/statecast/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    STATECAST_CACHE_DIR=/var/cache/statecast \
    HF_HOME=/var/cache/statecast/huggingface \
    XDG_CONFIG_HOME=/var/lib \
    XDG_STATE_HOME=/var/lib \
    STATECAST_UDP_PORTS=40000-40099
USER 10001:10001
WORKDIR /home/statecast
VOLUME /var/cache/statecast /var/lib/statecast
# HTTP (WHIP, events, metrics), gRPC, and WebRTC media.
EXPOSE 8080/tcp 50051/tcp 40000-40099/udp
# A first start downloads the models and builds their engines. http.client, unlike urllib, ignores proxy settings.
HEALTHCHECK --interval=10s --timeout=5s --start-period=20m CMD ["python", "-c", "\
import http.client as client, os, ssl, sys; \
host = os.getenv('STATECAST_HOST', '127.0.0.1'); \
tls = os.getenv('STATECAST_PRIVATE_KEY') or not (host in ('127.0.0.1', '::1', 'localhost') or os.getenv('STATECAST_INSECURE')); \
kind, options = (client.HTTPSConnection, {'context': ssl._create_unverified_context()}) if tls else (client.HTTPConnection, {}); \
host = {'0.0.0.0': '127.0.0.1', '::': '::1'}.get(host, host); \
server = kind(host, int(os.getenv('STATECAST_HTTP_PORT', '8080')), timeout=4, **options); \
server.request('GET', '/healthz'); \
sys.exit(server.getresponse().status != 200)"]
ENTRYPOINT ["statecast"]
CMD ["serve"]

FROM runtime AS gpu
COPY --from=gpu-packages /opt/statecast /opt/statecast
# Named, so that a container started without --gpus stops and says so.
ENV STATECAST_ENGINE=tensorrt NVIDIA_DRIVER_CAPABILITIES=compute,utility

# Last, so that it is the default.
FROM runtime AS cpu
COPY --from=cpu-packages /opt/statecast /opt/statecast
