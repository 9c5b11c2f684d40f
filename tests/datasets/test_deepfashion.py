import numpy as np
import pytest

from poet.datasets.deepfashion import read_deepfashion
from poet.errors import PoetError
from tests.deepfashion import DRESS, landmark_fields, write_official


@pytest.mark.parametrize("variation", [[], [3]])
def test_official_files_with_and_without_a_variation_column(variation, tmp_path):
    points = [(10 + index, 20) for index in range(6)]
    top_row = [1, *variation, *landmark_fields(points, hidden=[1])]
    skirt_row = [2, *variation, *landmark_fields(points[:4])]
    write_official(tmp_path, [[0, 0, 50, 50]] * 3, [top_row, skirt_row, skirt_row], ["train", "val", "test"])
    (top,), (skirt,) = read_deepfashion(tmp_path).values()
    np.testing.assert_equal(top.points[:, 0], [10, np.nan, 12, 13, np.nan, np.nan, 14, 15])
    np.testing.assert_equal(skirt.points[:, 0], [np.nan] * 4 + [10, 11, 12, 13])


def test_split_lists_tell_the_garment_from_its_points(tmp_path):
    garments = {"dress": range(8), "dress without hem": range(6), "top": [0, 1, 2, 3, 6, 7], "skirt": range(4, 8)}
    rows = [np.pad(100 * DRESS[list(slots)].ravel(), (0, 16 - 2 * len(slots))) for slots in garments.values()]
    for split in ("train", "val"):
        (tmp_path / f"{split}.txt").write_text("a.jpg\n" * 4)
        (tmp_path / f"{split}_bbox.txt").write_text("000 000 100 100\n" * 4)
        np.savetxt(tmp_path / f"{split}_landmarks.txt", rows, "%03d")
    for photo, slots in zip(read_deepfashion(tmp_path)["val"], garments.values(), strict=True):
        assert np.flatnonzero(np.isfinite(photo.points[:, 0])).tolist() == list(slots)


def test_a_folder_without_annotations_says_what_it_needs(tmp_path):
    with pytest.raises(PoetError, match="list_landmarks"):
        read_deepfashion(tmp_path)
