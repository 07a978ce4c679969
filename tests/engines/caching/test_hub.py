"""Pinned downloads and their repair, with the real huggingface_hub and a mock hub on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import Mock

import huggingface_hub.file_download
import pytest
from huggingface_hub import constants
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

from statecast_engines.caching import revisions
from statecast_engines.caching.hub import download_file, repair_cached_files
from statecast_engines.caching.revisions import PINNED_REVISIONS, SIGLIP_REPOSITORY
from statecast_engines.engine import EngineError
from statecast_engines.loading.export_config import DEFAULT_ENCODER, EncoderExportConfig
from statecast_engines.networks import pretrained
from statecast_engines.networks.downloads import repair_encoder_files
from statecast_engines.networks.text_export import load_tokenizer

PINNED_REVISION = PINNED_REVISIONS[SIGLIP_REPOSITORY]
MAIN_REVISION = "a" * 40
WEIGHTS_FILE = pretrained.WEIGHTS_FILE
CONTENTS_BY_REVISION = {PINNED_REVISION: b"pinned content", MAIN_REVISION: b"newer content"}


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.command, self.path))
        revision, filename = self.path.replace("/main/", f"/{MAIN_REVISION}/").split("/")[-2:]
        content = CONTENTS_BY_REVISION[revision]
        git_object = b"blob %d\0%s" % (len(content), content)
        checksum = hashlib.sha256(content) if filename == WEIGHTS_FILE else hashlib.sha1(git_object)
        self.send_response(200)
        self.send_header("X-Repo-Commit", revision)
        self.send_header("ETag", f'"{checksum.hexdigest()}"')
        self.send_header("Content-Length", len(content))
        self.end_headers()
        return content

    def do_GET(self):
        content = self.do_HEAD()
        self.wfile.write(content[::-1] if self.server.corrupts_downloads else content)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.requests = []
        server.corrupts_downloads = False
        endpoint = f"http://127.0.0.1:{server.server_port}"
        url_template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url_template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def corrupt_file(path):
    """Keeps the size, which is all that huggingface_hub compares."""
    path.chmod(0o600)
    path.write_bytes(path.read_bytes()[::-1])


def test_pinned_revision_is_downloaded_once_and_then_needs_no_request(hub):
    assert download_file(SIGLIP_REPOSITORY, WEIGHTS_FILE).read_bytes() == b"pinned content"
    hub.requests.clear()
    assert not repair_encoder_files(DEFAULT_ENCODER)
    assert download_file(SIGLIP_REPOSITORY, WEIGHTS_FILE).read_bytes() == b"pinned content"
    assert hub.requests == []


def test_towers_and_tokenizer_are_requested_at_the_pinned_revision(hub, monkeypatch):
    create_model = Mock()
    monkeypatch.setattr("open_clip.create_model", create_model)
    pretrained.load_pretrained(DEFAULT_ENCODER)
    assert Path(create_model.call_args.kwargs["pretrained"]).read_bytes() == b"pinned content"
    with pytest.raises(Exception, match="expected value"):  # The mock's file is not JSON.
        load_tokenizer(DEFAULT_ENCODER)
    prefix = f"/{SIGLIP_REPOSITORY}/resolve/{PINNED_REVISION}"
    assert {path for _, path in hub.requests} == {f"{prefix}/{WEIGHTS_FILE}", f"{prefix}/tokenizer.json"}


def test_new_pin_invalidates_the_export(monkeypatch):
    old_key = EncoderExportConfig().cache_key
    monkeypatch.setitem(revisions.PINNED_REVISIONS, SIGLIP_REPOSITORY, MAIN_REVISION)
    assert EncoderExportConfig().cache_key != old_key


@pytest.mark.parametrize("filename", [WEIGHTS_FILE, "config.json"])
@pytest.mark.parametrize("repository", [SIGLIP_REPOSITORY, "other/unpinned"])
@pytest.mark.parametrize("layout", ["symlinks", "shared store", "copies"])
def test_corrupt_file_is_downloaded_again(hub, tmp_path, monkeypatch, filename, repository, layout):
    if layout == "copies":
        monkeypatch.setattr(huggingface_hub.file_download, "are_symlinks_supported", lambda *_, **__: False)
    path = download_file(repository, filename)
    expected_content = path.read_bytes()
    assert path.is_symlink() == (layout != "copies")
    if layout == "shared store":
        publish_blob_to_shared_store(
            blob_path=str(path.resolve()), xet_hash="b" * 64, cache_dir=tmp_path, expected_size=len(expected_content)
        )
        assert path.resolve().is_relative_to(tmp_path / "blobs")
    assert not repair_cached_files(repository)
    corrupt_file(path)
    assert repair_cached_files(repository)
    assert path.read_bytes() == expected_content


def test_only_the_encoders_repository_is_repaired(hub):
    encoder_path = download_file(SIGLIP_REPOSITORY, WEIGHTS_FILE)
    unrelated_path = download_file("other/unpinned", WEIGHTS_FILE)
    corrupt_file(encoder_path)
    corrupt_file(unrelated_path)
    assert repair_encoder_files(DEFAULT_ENCODER)
    assert encoder_path.read_bytes() == b"pinned content"
    assert unrelated_path.read_bytes() == b"newer content"[::-1]


def test_failed_repair_names_the_file(hub, monkeypatch):
    hub.corrupts_downloads = True
    download_file(SIGLIP_REPOSITORY, WEIGHTS_FILE)
    with pytest.raises(EngineError, match=f"{WEIGHTS_FILE} does not have the checksum"):
        repair_cached_files(SIGLIP_REPOSITORY)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(EngineError, match=f"{WEIGHTS_FILE} is corrupt, and downloading it again failed"):
        repair_cached_files(SIGLIP_REPOSITORY)


@pytest.mark.slow
def test_pinned_encoder_keeps_its_tags_normalization(torch_tower):
    """open_clip's default for a path is CLIP's mean and deviation. SigLIP maps 0..255 to -1..1."""
    assert torch_tower.shift.unique().tolist() == [-1]
    assert torch_tower.gain.unique().tolist() == pytest.approx([2 / 255])
