"""Files that hold known sRGB colours in other colour spaces, encoded here by the standards' formulas."""

import struct
from itertools import product

import av
import numpy as np
import pytest
from PIL import Image

from poet.vision.frames import sample_frames

# White, grey, red, green, navy, yellow, pink and khaki.
COLOURS = np.array(
    [
        [255, 255, 255],
        [128, 128, 128],
        [200, 50, 60],
        [60, 160, 70],
        [40, 50, 100],
        [240, 200, 60],
        [245, 170, 190],
        [200, 170, 130],
    ]
)
PRIMARIES = {
    "srgb": [(0.64, 0.33), (0.30, 0.60), (0.15, 0.06)],
    "p3": [(0.68, 0.32), (0.265, 0.69), (0.15, 0.06)],
    "adobe": [(0.64, 0.33), (0.21, 0.71), (0.15, 0.06)],
    "bt2020": [(0.708, 0.292), (0.17, 0.797), (0.131, 0.046)],
}
D65 = np.array([0.9505, 1, 1.0891])
D50 = np.array([0.9642, 1, 0.8249])
BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])
TO_D50 = np.linalg.inv(BRADFORD) @ np.diag(BRADFORD @ D50 / (BRADFORD @ D65)) @ BRADFORD
LUMA = {"bt601": [0.299, 0.587, 0.114], "bt709": [0.2126, 0.7152, 0.0722], "bt2020": [0.2627, 0.678, 0.0593]}
LOSSLESS = {
    "libx264": {"qp": "0"},
    "libx265": {"x265-params": "lossless=1:bframes=0:log-level=none"},
    "libvpx-vp9": {"lossless": "1"},
    "libsvtav1": {"svtav1-params": "lossless=1"},
}


def to_xyz(space):
    columns = np.array([(x, y, 1 - x - y) for x, y in PRIMARIES[space]]).T
    return columns * np.linalg.solve(columns, D65)


def light(space, colours=COLOURS):
    """Return sRGB colours as linear light in the primaries of `space`."""
    signal = colours / 255
    linear = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    return (linear @ np.linalg.solve(to_xyz(space), to_xyz("srgb")).T).clip(0, 1)


def srgb_curve(linear):
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def pq(linear):
    power = (linear * 203 / 10_000) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def hlg(linear):
    display = linear * 203 / 1000
    scene = display * (display @ LUMA["bt2020"])[:, None] ** (-0.2 / 1.2)
    logarithmic = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithmic)


def stripes(values, width=256, height=64):
    return np.tile(np.repeat(values, width // len(values), 0), (height, 1, 1))


def shown(path):
    """Return the colour that Poet reads in the middle of each stripe."""
    (frame,) = sample_frames([path], 1, 224)
    middles = (np.arange(len(COLOURS)) + 0.5) * frame.shape[1] / len(COLOURS)
    return frame[len(frame) // 2, middles.astype(int)].astype(int)


def write_stripes(path, signal, matrix, size=(256, 64), bits=8, full_range=False, codec="libx264", **tags):
    """Encode one lossless frame with a stripe for each row of `signal`, and return the path."""
    full_range = full_range or path.suffix == ".avif"  # photos have the full range
    if full_range:
        tags["color_range"] = 2
    luma = signal @ LUMA[matrix]
    blue = (signal[:, 2] - luma) / (2 - 2 * LUMA[matrix][2])
    red = (signal[:, 0] - luma) / (2 - 2 * LUMA[matrix][0])
    step = 2 ** (bits - 8)
    scale = 2**bits - 1 if full_range else step * np.array([219, 224, 224])
    offset = step * np.array([0 if full_range else 16, 128, 128])
    codes = (np.stack([luma, blue, red], 1) * scale + offset).round()
    frame = av.VideoFrame(*size, "yuv420p" if bits == 8 else "yuv420p10le")
    frame.pts = 0
    for index, plane in enumerate(frame.planes):
        rows = np.frombuffer(plane, np.uint8 if bits == 8 else "<u2").reshape(plane.height, -1)
        rows[:, : plane.width] = np.repeat(codes[:, index], plane.width // len(codes))
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, LOSSLESS[codec])
        stream.width, stream.height = size
        stream.pix_fmt = frame.format.name
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
            setattr(frame, name, value)
        container.mux([*stream.encode(frame), *stream.encode()])
    return path


def write_hdr(path, linear, curve, codec="libx265"):
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": {pq: 16, hlg: 18}[curve]}
    return write_stripes(path, curve(linear), "bt2020", bits=10, codec=codec, **tags)


@pytest.mark.parametrize("curve", [pq, hlg])
@pytest.mark.parametrize(("name", "codec"), [("a.mov", "libx265"), ("a.avif", "libsvtav1")])
def test_hdr_gives_the_colours_that_it_was_made_from(curve, name, codec, tmp_path):
    assert shown(write_hdr(tmp_path / name, light("bt2020"), curve, codec)) == pytest.approx(COLOURS, abs=8)


@pytest.mark.parametrize("curve", [pq, hlg])
def test_bright_hdr_keeps_its_hues_and_tells_grey_from_white(curve, tmp_path):
    """Phones put white at about three times the standard's level."""
    colours = np.array([COLOURS[0], [190, 190, 190], *COLOURS[2:]])
    found = shown(write_hdr(tmp_path / "a.mov", 3 * light("bt2020", colours), curve))
    assert found[0].min() > 250
    assert found[1].max() < 235

    def proportions(srgb):
        return light("srgb", srgb) / light("srgb", srgb).max(1, keepdims=True)

    assert proportions(found) == pytest.approx(proportions(colours), abs=0.04)


@pytest.mark.parametrize(
    ("size", "matrix", "tags"),
    [
        ((1280, 544), "bt709", {}),
        ((720, 1280), "bt709", {}),
        ((720, 576), "bt601", {}),
        ((1280, 720), "bt601", {"colorspace": 6}),
        ((256, 64), "bt709", {"colorspace": 1}),
    ],
)
def test_a_video_has_the_matrix_of_its_tag_or_else_of_its_size(size, matrix, tags, tmp_path):
    video = write_stripes(tmp_path / "a.mp4", COLOURS / 255, matrix, size, **tags)
    assert shown(video) == pytest.approx(COLOURS, abs=4)


@pytest.mark.parametrize(("codec", "bits"), [("libx264", 8), ("libvpx-vp9", 8), ("libx265", 10)])
def test_full_range_video_keeps_its_colours(codec, bits, tmp_path):
    video = write_stripes(tmp_path / "a.mkv", COLOURS / 255, "bt709", (1280, 128), bits, full_range=True, codec=codec)
    assert shown(video) == pytest.approx(COLOURS, abs=4)


@pytest.mark.parametrize(("space", "primaries"), [("p3", 12), ("bt2020", 9)])
@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.avif", "libsvtav1")])
def test_a_wide_gamut_is_shown_by_its_tags(space, primaries, name, codec, tmp_path):
    tags = {"colorspace": 1, "color_primaries": primaries, "color_trc": 13}
    file = write_stripes(tmp_path / name, srgb_curve(light(space)), "bt709", codec=codec, **tags)
    assert shown(file) == pytest.approx(COLOURS, abs=6)


def as_photo(signal):
    return Image.fromarray(stripes((255 * signal).round().astype(np.uint8)))


def test_a_heic_without_a_profile_is_shown_by_its_tags(tmp_path):
    as_photo(srgb_curve(light("p3"))).save(tmp_path / "a.heic", quality=95, color_primaries=12)
    assert shown(tmp_path / "a.heic") == pytest.approx(COLOURS, abs=4)


def fixed_point(values):
    return np.round(np.ravel(values) * 65536).astype(">i4").tobytes()


def icc_profile(kinds, tags):
    """Return a profile of version 2. `kinds` are the device's class, its colour space and the connection space."""
    tags = tags | {b"wtpt": b"XYZ \0\0\0\0" + fixed_point(D50)}
    table = struct.pack(">I", len(tags))
    body = b""
    start = 132 + 12 * len(tags)
    for name, content in tags.items():
        table += struct.pack(">4sII", name, start + len(body), len(content))
        body += content + bytes(-len(content) % 4)
    header = struct.pack(">I4xI12s12x4s28x12s48x", start + len(body), 2 << 24, kinds, b"acsp", fixed_point(D50))
    return header + table + body


def gamma_curve(gamma):
    return struct.pack(">4s4xIH", b"curv", 1, round(gamma * 256))


def rgb_profile(space):
    columns = (TO_D50 @ to_xyz(space)).T
    tags = {b"%cXYZ" % name: b"XYZ \0\0\0\0" + fixed_point(xyz) for name, xyz in zip(b"rgb", columns, strict=True)}
    return icc_profile(b"mntrRGB XYZ ", tags | {b"%cTRC" % name: gamma_curve(2.2) for name in b"rgb"})


@pytest.mark.parametrize("space", ["p3", "adobe"])
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "heic", "avif"])
def test_a_photo_is_shown_by_its_profile(space, suffix, tmp_path):
    options = {} if suffix == "tiff" else {"quality": 95}
    as_photo(light(space) ** (1 / 2.2)).save(tmp_path / f"a.{suffix}", icc_profile=rgb_profile(space), **options)
    assert shown(tmp_path / f"a.{suffix}") == pytest.approx(COLOURS, abs=5)


def test_a_cmyk_photo_is_shown_by_its_profile(tmp_path):
    """The profile is of a press whose inks take away Adobe RGB's red, green and blue."""
    corners = [(1 - np.array(inks[:3])) * (1 - inks[3]) for inks in product((0, 1), repeat=4)]
    grid = (np.array(corners) @ (TO_D50 @ to_xyz("adobe")).T * 32768).round().astype(">u2").tobytes()
    dot_gain = (65535 * (1 - np.linspace(1, 0, 256) ** 2.2)).round().astype(">u2").tobytes()
    straight = struct.pack(">HH", 0, 65535)
    head = struct.pack(">4s4xBBBx36sHH", b"mft2", 4, 3, 2, fixed_point(np.eye(3)), 256, 2)
    profile = icc_profile(b"prtrCMYKXYZ ", {b"A2B0": head + 4 * dot_gain + grid + 3 * straight})
    inks = np.pad(255 * (1 - light("adobe") ** (1 / 2.2)), ((0, 0), (0, 1))).round().astype(np.uint8)
    photo = Image.frombytes("CMYK", (256, 64), stripes(inks).tobytes())
    photo.save(tmp_path / "a.jpg", icc_profile=profile, quality=100)
    assert shown(tmp_path / "a.jpg") == pytest.approx(COLOURS, abs=5)


def test_a_grey_photo_is_shown_by_its_profile(tmp_path):
    profile = icc_profile(b"mntrGRAYXYZ ", {b"kTRC": gamma_curve(1)})
    Image.new("LA", (64, 64), (55, 255)).save(tmp_path / "a.png", icc_profile=profile)
    assert shown(tmp_path / "a.png") == pytest.approx(128, abs=2)


@pytest.mark.parametrize("profile", [b"damaged", icc_profile(b"mntrGRAYXYZ ", {b"kTRC": gamma_curve(1)})], ids=len)
def test_a_profile_that_cannot_apply_is_ignored(profile, tmp_path):
    as_photo(COLOURS / 255).save(tmp_path / "a.png", icc_profile=profile)
    assert shown(tmp_path / "a.png") == pytest.approx(COLOURS, abs=1)
