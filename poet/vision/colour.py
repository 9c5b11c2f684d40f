"""Converts decoded pixels to sRGB, by a photo's ICC profile or by the colour tags of ITU-T H.273."""

import io
from functools import cache, lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageCms

Light = NDArray[np.float32]  # linear, with diffuse white at 1
Curve = NDArray[np.float64]

WHITE_NITS = 203  # diffuse white in HDR, by ITU-R BT.2408
HLG_PEAK_NITS = 1000
PQ_PEAK_NITS = 10_000
KNEE = 0.25  # tone mapping leaves darker light as it is
PEAK_QUANTILE = 0.99  # not the brightest pixel, as a glint must not darken the product

_TO_SRGB_PRIMARIES: dict[int, list[list[float]]] = {
    ColorPrimaries.BT2020: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    ColorPrimaries.SMPTE432: [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]],  # Display P3
}
_BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
_PQ = ColorTrc.SMPTE2084
_HLG = ColorTrc.ARIB_STD_B67


class ColourTags(NamedTuple):
    """A picture's colour primaries and transfer curve, as the codes of ITU-T H.273."""

    primaries: int
    transfer: int

    @property
    def is_hdr(self) -> bool:
        return self.transfer in (_PQ, _HLG)

    @property
    def needs_conversion(self) -> bool:
        return self.is_hdr or self.primaries in _TO_SRGB_PRIMARIES


def tagged_to_srgb(pixels: NDArray[Any], tags: ColourTags) -> NDArray[np.uint8]:
    """Convert RGB of 8 or 16 bits to sRGB, and tone-map it if it is HDR.

    FFmpeg's own conversion takes seconds to set up and clips at diffuse white, which is half of a phone's HDR picture.
    """
    light = _light_by_code(tags.transfer, np.iinfo(pixels.dtype).max)[pixels]
    if tags.transfer == _HLG:
        light *= (light @ _BT2020_LUMINANCE)[..., None] ** 0.2 * (HLG_PEAK_NITS / WHITE_NITS)  # the display's gamma
    if matrix := _TO_SRGB_PRIMARIES.get(tags.primaries):
        light = light @ np.array(matrix, np.float32).T
    if tags.is_hdr:
        light = _tone_map(light)
    return _encode_srgb(light.clip(0, 1))


def profiled_to_srgb(photo: Image.Image, profile: bytes) -> Image.Image:
    """Convert a photo in the mode RGB, L or CMYK to sRGB. Return it as it is if the profile changes nothing."""
    transform = _icc_transform(profile, photo.mode)
    return transform.apply(photo) if transform else photo


@cache
def _light_by_code(transfer: int, largest_code: int) -> Light:
    """Return a look-up table from a pixel's code to its light."""
    signal = np.linspace(0, 1, largest_code + 1)
    if transfer == _PQ:
        light = _decode_pq(signal)
    elif transfer == _HLG:
        light = _decode_hlg(signal)
    else:
        light = _decode_srgb(signal)
    return light.astype(np.float32)


def _decode_pq(signal: Curve) -> Curve:
    """Return the display's light, by the curve and constants of ITU-R BT.2100."""
    root = signal ** (1 / 78.84375)
    share_of_peak = ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    return share_of_peak * PQ_PEAK_NITS / WHITE_NITS


def _decode_hlg(signal: Curve) -> Curve:
    """Return the scene's light, up to 1, by the curve and constants of ITU-R BT.2100."""
    return np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)


def _decode_srgb(signal: Curve) -> Curve:
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _encode_srgb(light: Light) -> NDArray[np.uint8]:
    signal = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return (255 * signal).round().astype(np.uint8)


def _tone_map(light: Light) -> Light:
    """Bring the picture's peak down to white along Reinhard's curve. A pixel's channels share a gain, so hues stay."""
    brightest = np.maximum(np.maximum(light[..., 0], light[..., 1]), light[..., 2]).clip(KNEE)
    peak = max(1.0, float(np.quantile(brightest, PEAK_QUANTILE)))
    excess = (brightest - KNEE) / (1 - KNEE)
    peak_excess = (peak - KNEE) / (1 - KNEE)
    compressed = excess * (1 + excess / peak_excess**2) / (1 + excess)
    shown = KNEE + (1 - KNEE) * compressed.clip(max=1)
    return light * (shown / brightest)[..., None]


@lru_cache(maxsize=16)
def _icc_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return None for sRGB's own profile, which most photos carry, and for a damaged one, which viewers ignore too."""
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    colours = list(product(range(0, 256, 51), repeat=3))
    swatches = Image.fromarray(np.array([colours], np.uint8)).convert(mode)
    change = ImageChops.difference(transform.apply(swatches), swatches.convert("RGB"))
    return transform if np.asarray(change).max() > 1 else None
