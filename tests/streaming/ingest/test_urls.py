"""Camera URLs: where passwords go, and which requests use a proxy."""

import base64
import os
import socketserver
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from statecast_streaming.errors import InvalidInput
from statecast_streaming.ingest.urls import format_source_name, prepare_url
from statecast_streaming.publish.sources import open_source


@contextmanager
def record_requests():
    """Serve on loopback, and answer every HTTP or RTSP request with a demand for Basic authentication."""
    requests = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            while request := self.request.recv(4096).decode("latin-1"):
                requests.append(request)
                protocol = "RTSP/1.0" if "RTSP/1.0" in request else "HTTP/1.1"
                headers = f'CSeq: {len(requests)}\r\nWWW-Authenticate: Basic realm="camera"\r\nContent-Length: 0'
                self.request.sendall(f"{protocol} 401 Unauthorized\r\n{headers}\r\n\r\n".encode())

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield SimpleNamespace(port=server.server_address[1], requests=requests)
        finally:
            server.shutdown()


@pytest.fixture(autouse=True)
def clear_proxy_variables(monkeypatch):
    for name in ("http_proxy", "no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "")
        monkeypatch.delenv(name)


@pytest.mark.parametrize("scheme", ["rtsp", "http"])
@pytest.mark.parametrize("login", ["localhost:{port}#ss/secret", "localhost:{port}/secret", "localhost:{port}?secret"])
def test_a_password_that_looks_like_a_port_and_path_is_refused_before_connecting(scheme, login):
    with record_requests() as camera, pytest.raises(InvalidInput, match="# as %23, / as %2F") as raised:
        open_source(f"{scheme}://{login}@127.0.0.1:{{port}}/cam".format(port=camera.port))
    assert camera.requests == []
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("url", ["rtsp://user:pa#ss/word@127.0.0.1:9/cam", "rtsp://user:pass@127.0.0.1/word@127.0.0.1"])
def test_other_ambiguous_logins_are_refused(url):
    with pytest.raises(InvalidInput, match="percent-encode") as raised:
        prepare_url(url)
    assert "word@" not in str(raised.value)


@pytest.mark.parametrize("scheme", ["rtsp", "http"])
@pytest.mark.parametrize(("url_password", "password"), [("se%23cr%2Fet", "se#cr/et"), ("se@cr:et", "se@cr:et")])
def test_a_password_goes_only_into_the_authorization_header(scheme, url_password, password):
    with record_requests() as camera, pytest.raises(InvalidInput, match="401") as raised:
        open_source(f"{scheme}://user:{url_password}@127.0.0.1:{camera.port}/cam")
    assert f"Basic {base64.b64encode(f'user:{password}'.encode()).decode()}" in camera.requests[-1]
    request_lines = [request.splitlines()[0] for request in camera.requests]
    assert not any("cr" in text for text in (str(raised.value), *request_lines))


@pytest.mark.parametrize("source", ["rtsp:/user:secret@127.0.0.1/cam", "user:secret@127.0.0.1/cam"])
def test_a_mistyped_url_is_not_quoted(source):
    with pytest.raises(InvalidInput, match="the URL or login is no file") as raised:
        open_source(source)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "LOCALHOST", "127.1"])
def test_a_loopback_camera_is_not_reached_through_the_proxy(monkeypatch, host):
    with record_requests() as camera, record_requests() as proxy:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.port}")
        with pytest.raises(InvalidInput, match="401"):
            open_source(f"http://{host}:{camera.port}/video")
    assert camera.requests[0].startswith("GET /video ")
    assert proxy.requests == []


def test_only_loopback_and_hosts_with_a_login_are_exempt_from_the_proxy(monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:9")
    monkeypatch.setenv("NO_PROXY", "intranet.example")
    prepare_url("http://files.example/clip.mp4")
    prepare_url("http://user:secret@camera.example/video")
    assert os.environ["no_proxy"] == "intranet.example,localhost,127.0.0.1,::1,camera.example"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("rtsp://admin:hunter2@camera:554/live", "rtsp://camera:554"),
        ("rtsp://admin:hunter@2@[::1]/live", "rtsp://[::1]"),
        ("rtsp://camera/user=admin&password=hunter2", "rtsp://camera"),
        ("http://camera?pwd=hunter2", "http://camera"),
        ("rtsp://admin:hunter/2@camera", "the camera"),
        ("http://camera/video?pwd=hunter@2", "the camera"),
    ],
)
def test_a_source_name_contains_no_password(source, expected):
    assert format_source_name(source) == expected
