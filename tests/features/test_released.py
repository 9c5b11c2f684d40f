import numpy as np
import pytest

from poet.errors import MediaError
from poet.features.released import read_released
from poet.features.store import FeatureLayout


@pytest.mark.parametrize(
    ("frames", "message"),
    [(np.ones((3, 5)), "is expected"), (np.ones((2, 4)), "the shapes"), (np.full((3, 4), 1e9), "half precision")],
)
def test_released_features_are_checked(frames, message, tmp_path):
    np.save(tmp_path / "frames.npy", frames)
    np.save(tmp_path / "parts.npy", np.ones((3, 2, 6)))
    with pytest.raises(MediaError, match=message):
        read_released([tmp_path / "frames.npy", tmp_path / "parts.npy"], FeatureLayout(4, 2, 6))
