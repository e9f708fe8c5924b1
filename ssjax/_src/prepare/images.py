"""Decodes a picture of any common kind to RGB."""

import io
import os

import numpy as np
from PIL import Image, ImageOps

from ssjax._src.errors import UserError

MAX_PIXELS = 80_000_000
# Pillow opens further formats, among them PostScript, which it would hand to an interpreter.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "PPM", "AVIF")

Picture = str | os.PathLike[str] | bytes


class DamagedPicture(UserError):
    """A file that cannot be decoded."""


def load_image(picture: Picture, size: int, *, name: str | None = None) -> np.ndarray:
    """Returns the whole picture, from a path or its bytes, squashed to uint8 [size, size, 3]."""
    image = decode_image(picture, name=name)
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC))


def decode_image(picture: Picture, *, name: str | None = None) -> Image.Image:
    """Returns the picture upright and in RGB. `name` stands for it in messages."""
    name = name or ("the picture" if isinstance(picture, bytes) else os.fspath(picture))
    too_large = UserError(f"{name} has more than the limit of {MAX_PIXELS:,} pixels; scale it down")
    Image.init()
    formats = [known for known in _FORMATS if known in Image.OPEN]
    source = io.BytesIO(picture) if isinstance(picture, bytes) else picture
    try:
        with Image.open(source, formats=formats) as image:
            if image.width * image.height <= MAX_PIXELS:
                return _to_rgb(ImageOps.exif_transpose(image))
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise too_large from None
    except Image.UnidentifiedImageError:
        raise DamagedPicture(f"{name} is damaged, or is none of {', '.join(formats)}") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise UserError(f"{name}: cannot read the picture: {error.strerror}") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many types on damaged data.
        raise DamagedPicture(f"{name} is damaged: {error}") from None
    raise too_large


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        # Pillow's own conversion clips at 255, which turns a 16-bit picture white.
        values = np.nan_to_num(np.asarray(image, np.float32))
        white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        scaled = np.rint(values * (255 / max(white, values.max()))).clip(0, 255)
        return Image.fromarray(scaled.astype(np.uint8)).convert("RGB")
    if image.has_transparency_data:
        page = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(page, image.convert("RGBA")).convert("RGB")
    return image.convert("RGB")
