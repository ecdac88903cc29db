import numpy as np
import pytest
from PIL import Image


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
