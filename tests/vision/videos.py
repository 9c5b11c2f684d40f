"""Videos whose frames tell their own numbers."""

from fractions import Fraction

import av
import numpy as np


def write_video(path, pictures, codec="libx264", times=None, options=None, pixel_format="yuv420p", **rotation):
    """Encode the pictures and return the path. `times` are in 25ths of a second."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, options or {"g": "12"})
        stream.height, stream.width = pictures[0].shape[:2]
        stream.pix_fmt = pixel_format
        if rotation:
            stream.set_display_rotation(**rotation)
        for index, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            frame.pts = times[index] if times else index
            frame.time_base = Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def ramp(count):
    """Return pictures of which number i has the grey level 10 + 2i."""
    return [np.full((48, 64, 3), 10 + 2 * i, np.uint8) for i in range(count)]


def frame_numbers(frames):
    """Return where in a ramp each frame comes from."""
    return [(frame.mean() - 10) / 2 for frame in frames]
