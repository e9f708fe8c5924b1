import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from ssjax._src.errors import UserError
from ssjax._src.prepare.images import DamagedPicture, decode_image, load_image
from tests.prepare.samples import encoded


def _palette():
    image = Image.new("P", (2, 2), 1)
    image.putpalette([0, 0, 0, 10, 200, 30])
    return image


@pytest.mark.parametrize(
    ("data", "colour"),
    [
        (encoded(Image.new("L", (2, 2), 77)), (77, 77, 77)),
        (encoded(Image.new("1", (2, 2), 1)), (255, 255, 255)),
        (encoded(Image.new("CMYK", (2, 2), (255, 0, 0, 0)), "JPEG"), (0, 255, 255)),
        (encoded(_palette()), (10, 200, 30)),
        (encoded(_palette(), "GIF", transparency=1), (255, 255, 255)),
        (encoded(Image.new("RGBA", (2, 2), (255, 0, 0, 0))), (255, 255, 255)),
        (encoded(Image.new("RGBA", (2, 2), (255, 0, 0, 51))), (255, 204, 204)),
    ],
    ids=["grey", "one bit", "cmyk", "palette", "clear palette", "clear", "translucent"],
)
def test_any_mode_becomes_rgb_on_white(data, colour):
    picture = load_image(data, 3)
    assert (picture.shape, picture.dtype) == ((3, 3, 3), np.uint8)
    np.testing.assert_allclose(picture, np.broadcast_to(colour, (3, 3, 3)), atol=1)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_sixteen_bits_keep_their_range(kind):
    image = Image.fromarray(np.array([[0, 257, 128 * 257, 65535]], np.uint16))
    assert np.asarray(decode_image(encoded(image, kind)))[0].T.tolist() == [[0, 1, 128, 255]] * 3


def test_exif_orientation_six_turns_a_picture_clockwise():
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
    exif = Image.Exif()
    exif[0x0112] = 6
    upright = decode_image(encoded(Image.fromarray(pixels), exif=exif))
    assert upright.size == (2, 4)
    np.testing.assert_array_equal(upright, np.rot90(pixels, -1))


def test_a_cut_off_or_foreign_file_is_damaged():
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), dtype=np.uint8)
    whole = encoded(Image.fromarray(noise), "JPEG")
    for data in (b"", b"<html>404</html>", b"%!PS-Adobe-3.0 EPSF-3.0\n", whole[: len(whole) // 2]):
        with pytest.raises(DamagedPicture, match=r"x\.jpg is damaged"):
            load_image(data, 4, name="x.jpg")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [(10_000, 8_001), (10_000, 10_000), (100_000, 100_000)])
def test_too_many_pixels_are_refused_from_the_header_alone(size):
    # The file holds the data of one pixel, so decoding it would call it damaged instead.
    small = encoded(Image.new("L", (1, 1)))
    header = b"IHDR" + struct.pack(">II", *size) + small[24:29]
    data = small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]
    with pytest.raises(UserError, match="limit of 80,000,000 pixels") as refusal:
        load_image(data, 4)
    assert not isinstance(refusal.value, DamagedPicture)
