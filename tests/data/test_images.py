import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

from capsnet import CapsnetError
from capsnet.data import Decoding, load_dataset, read_batches
from capsnet.options.data import DataOptions


def decoded(path, shape=(3, 6, 8), bit_depth="uint16"):
    decoding = Decoding(shape=shape, layout="HWC", resizes=True, bit_depth=bit_depth, white=1.0)
    return next(read_batches(decoding, path, 1))[1][0].numpy()


def png(width, height, depth, rows):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        *[("L", "png"), ("LA", "png"), ("RGB", "BMP"), ("RGBA", "png"), ("P", "gif")],
        *[("CMYK", "tif"), ("I;16", "png"), ("I;16", "TIFF"), ("I;16", "pgm"), ("F", "tif")],
    ],
)
@pytest.mark.parametrize("shape", [(1, 6, 8), (3, 3, 5)])
def test_copies_of_a_picture_agree(tmp_path, save_images, mode, suffix, shape):
    (grey,) = save_images(["clean.png"])
    deep = {"I;16": grey.astype(np.uint16) * 257, "F": grey / np.float32(255)}
    image = Image.fromarray(deep[mode]) if mode in deep else Image.fromarray(grey).convert(mode)
    image.save(tmp_path / f"copy.{suffix}")
    copy, clean = (
        decoded(tmp_path / f"copy.{suffix}", shape),
        decoded(tmp_path / "clean.png", shape),
    )
    assert np.allclose(copy, clean, atol=2e-5, rtol=0)


def test_16_bit_colour_keeps_its_low_byte(tmp_path, rng):
    pixels = rng.integers(0, 4096, (6, 8, 3)).astype(">u2")
    (tmp_path / "deep.png").write_bytes(png(8, 6, 16, pixels))
    assert np.array_equal(
        (decoded(tmp_path / "deep.png") * 65535).round(), pixels.transpose(2, 0, 1)
    )


def test_16_bit_tiffs_that_pillow_misreads(tmp_path):
    Image.fromarray(np.zeros((6, 8), np.uint16)).save(tmp_path / "film.tif", tiffinfo={262: 0})
    assert (decoded(tmp_path / "film.tif") == 1).all()
    Image.new("RGB", (8, 6)).save(planar := tmp_path / "planar.tif", tiffinfo={284: 1})
    # Pillow writes neither 16-bit colour nor planes, so the header is edited.
    interleaved, planes = (struct.pack("<HHII", 284, 3, 1, layout) for layout in (1, 2))
    deep = planar.read_bytes().replace(b"\x08\x00" * 3, b"\x10\x00" * 3)
    planar.write_bytes(deep.replace(interleaved, planes))
    with pytest.raises(CapsnetError, match="separate planes"):
        decoded(planar)


def test_transparent_pixels_are_white(tmp_path):
    pixels = np.zeros((6, 8, 4), np.uint8)
    pixels[2, :, 3] = 255
    Image.fromarray(pixels).save(tmp_path / "ink.png")
    assert np.array_equal(decoded(tmp_path / "ink.png")[0], 1 - pixels[..., 3] / 255)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_exif_rotation_is_applied(tmp_path, suffix):
    upright = np.add.outer(np.arange(16) * 10, np.arange(24) * 4).astype(np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6
    for name in "ab":
        (tmp_path / name).mkdir()
        Image.fromarray(np.rot90(upright)).save(tmp_path / name / f"1.{suffix}", exif=exif)
    assert np.abs(load_dataset(tmp_path).x[0, 0] - upright.astype(int)).max() < 8


def test_a_mixed_folder_decodes_alike_in_training_and_prediction(tmp_path, save_images):
    save_images(["Käse/1.JPG", "Käse/2.png", "猫/1.bmp"], (300, 400, 3))
    save_images(["猫/2.png"], (50, 20))
    Image.fromarray(np.full((300, 400), 1000, np.uint16)).save(tmp_path / "猫" / "3.tif")
    dataset = load_dataset(tmp_path)
    assert dataset.input_shape == (3, 72, 96) and "resized from 2 sizes" in dataset.describe()
    assert np.allclose(dataset.batch([4]), 1000 / 65535)
    assert torch.equal(
        next(read_batches(dataset.decoding, tmp_path, 9))[1], dataset.batch(range(5))
    )
    for row, name in ((1, "Käse/2.png"), (3, "猫/2.png")):
        with Image.open(tmp_path / name) as image:
            for raw in (image, np.asarray(image), np.asarray(image)[None]):
                assert torch.equal(
                    next(read_batches(dataset.decoding, raw, 1))[1], dataset.batch([row])
                )


def test_the_size_of_files(tmp_path, save_images):
    save_images(["a/1.png", "b/1.png"], (112, 224))
    assert load_dataset(tmp_path).input_shape == (1, 112, 224)
    assert load_dataset(tmp_path, default_size=300).input_shape == (1, 112, 224)
    assert load_dataset(tmp_path, default_size=64).input_shape == (1, 32, 64)
    assert load_dataset(tmp_path, DataOptions(size=10), default_size=64).input_shape == (1, 5, 10)
    with pytest.raises(CapsnetError, match="over the limit"):
        load_dataset(tmp_path, DataOptions(size=10**5))


def test_a_model_of_pixel_arrays_reads_image_files_in_its_units(tmp_path, save_images):
    pixels = save_images(["0.png", "1.png"])
    for x in (pixels, pixels / 255, pixels.astype(np.uint16) * 257):
        dataset = load_dataset((x, [0, 1]))
        assert torch.allclose(
            next(read_batches(dataset.decoding, tmp_path, 2))[1], dataset.batch([0, 1])
        )
    with pytest.raises(CapsnetError, match="units"):
        next(read_batches(load_dataset((pixels * 9.0 - 1024, [0, 1])).decoding, tmp_path, 2))


def test_too_many_pixels_or_frames_are_refused(tmp_path):
    for side in (9500, 60000):
        (tmp_path / "huge.png").write_bytes(png(side, side, 8, []))
        with pytest.raises(CapsnetError, match=r"huge\.png.*limit"):
            decoded(tmp_path / "huge.png")
    Image.new("L", (4, 4)).save(
        tmp_path / "stack.tif", append_images=[Image.new("L", (4, 4))], save_all=True
    )
    with pytest.raises(CapsnetError, match="several frames"):
        decoded(tmp_path / "stack.tif")


@pytest.mark.parametrize("suffix", ["jpg", "png", "gif", "bmp", "webp"])
def test_a_file_cut_short_is_named(tmp_path, save_images, rng, suffix):
    save_images(["a/good.png", f"b/bad.{suffix}"], (40, 40, 3))
    bad = tmp_path / "b" / f"bad.{suffix}"
    content = bad.read_bytes()
    for length in (0, *rng.integers(len(content) - 50, size=8)):
        bad.write_bytes(content[:length])
        with pytest.raises(CapsnetError, match=f"bad.{suffix}"):
            load_dataset(tmp_path)
