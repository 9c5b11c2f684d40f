from PIL import Image

from poet.features.extraction import fill_cache
from poet.features.store import FeatureCache
from poet.utils.storage import Folder


def test_features_are_not_cached_under_the_content_of_a_file_that_has_vanished(shop_model, tmp_path):
    Image.new("RGB", (60, 80), "red").save(tmp_path / "red.jpg")
    files = [(tmp_path / "red.jpg", "1"), (tmp_path / "gone.jpg", "2")]
    cache = FeatureCache(Folder(tmp_path / "cache"))
    failed = fill_cache({"ab": files}, shop_model / "extractor", cache)
    assert failed["ab"].startswith("gone.jpg: no such file")
    assert not cache.keys()
