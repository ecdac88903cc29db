import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from PIL import Image

from capsnet.data import builtin
from capsnet.data.download import Download


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("CAPSNET_CACHE", str(folder))
    return folder


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def save_images(tmp_path, rng):
    """Writes a different random picture under each name, and returns the pixels."""

    def save(names, shape=(6, 8)):
        pixels = rng.integers(0, 256, (len(names), *shape), np.uint8)
        for name, picture in zip(names, pixels, strict=True):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture).save(tmp_path / name)
        return pixels

    return save


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Every built-in set downloads from this folder, served on loopback, and from nowhere else."""
    folder = tmp_path / "mirror"
    folder.mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}/"
    monkeypatch.setenv("CAPSNET_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name, download in builtin.DOWNLOADS.items():
        local = Download((f"{address}gone/", address), dict(download.checksums))
        monkeypatch.setitem(builtin.DOWNLOADS, name, local)
    yield folder
    server.shutdown()
    server.server_close()


@pytest.fixture
def trust(mirror):
    """Makes the mirror's files the expected ones for a set."""

    def accept(name):
        for file in mirror.iterdir():
            checksum = hashlib.sha256(file.read_bytes()).hexdigest()
            builtin.DOWNLOADS[name].checksums[file.name] = checksum

    return accept
