import numpy as np
import pytest

from poet import PoetError
from poet.catalog.items import Item
from poet.details.detector import INDEX_FILE, Detector
from poet.details.fitting import fit_detector
from poet.details.tags import tag_product
from poet.details.views import mix_views
from poet.features.store import FeatureStore
from poet.text.aspects import parse_aspects
from poet.utils.files import folder_digest, read_json, write_json
from tests.garments import other_thing, view

TOP = view("top", "long", "round", "red")


def tagging(garments, features, aspects=""):
    parsed = parse_aspects(aspects)
    return tag_product(garments.detector, garments.detector.detect(features, parsed), parsed)


def test_details_that_exclude_each_other_are_learned_from_the_text(garments):
    rivals = garments.detector.vocabulary.rivals
    assert rivals["long sleev"] == {"short sleev"}
    assert rivals["v neck"] == {"round neck"}
    assert rivals["high waist"] == {"low waist"}
    assert "embroidery" not in rivals


def test_a_detail_that_sellers_often_leave_out_is_still_seen_for_sure(garments):
    detection = garments.detector.detect(TOP)
    assert detection.mentioned["round neck"] < 0.8
    assert detection.preferred["round neck"] > 0.95
    assert detection.preferred["v neck"] < 0.05


def test_what_no_picture_shows_has_no_probability(garments):
    detection = garments.detector.detect(TOP)
    assert "conceal hook" in garments.detector.vocabulary.labels
    assert "conceal hook" not in detection.mentioned | detection.preferred


def test_the_order_of_views_makes_no_difference(garments):
    views = np.concatenate([TOP, view("top", "long", "red", seed=1), other_thing()])
    forwards = garments.detector.detect(views)
    backwards = garments.detector.detect(views[::-1])
    assert forwards.mentioned == pytest.approx(backwards.mentioned, abs=1e-4)


def test_an_off_product_view_counts_for_nothing_and_a_back_view_counts(garments):
    back = view("top", "long", "round", "red", "embroidery", seed=1)
    weights = garments.detector.view_weights(np.concatenate([TOP, other_thing(), back]), [])
    assert weights[1] == 0
    assert min(weights[0], weights[2]) > 0.1


def test_many_poor_views_do_not_outvote_a_good_one(garments):
    blurred = (TOP + other_thing() / 3).astype(np.float16)
    assert not garments.detector.detect(blurred).is_familiar
    weights = garments.detector.view_weights(np.concatenate([TOP, *[blurred] * 20]), [])
    assert weights[1] > 0
    assert weights[0] > 0.8


def test_among_unfamiliar_views_the_odd_one_counts_least(garments):
    views = np.concatenate([other_thing(0), other_thing(0), other_thing(0), other_thing(1)])
    weights = garments.detector.view_weights(views, [])
    assert weights[3] < weights[0] / 5


def test_views_are_averaged_in_order_only_where_there_are_too_many():
    weights = np.array([0.1, 0.3, 0, 0.6], np.float32)
    assert mix_views(weights, 3).tolist() == [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]]
    assert mix_views(weights, 2) == pytest.approx(np.array([[0.25, 0.75, 0, 0], [0, 0, 0, 1]]))


def test_only_a_product_of_another_kind_is_unfamiliar(garments):
    new_skirts = [view("skirt", "low", "blue", seed=seed) for seed in range(1000, 1050)]
    assert sum(garments.detector.detect(skirt).is_familiar for skirt in new_skirts) >= 45
    assert not any(garments.detector.detect(other_thing(seed)).is_familiar for seed in range(50))


def test_tags_are_the_aspects_and_details_that_the_media_shows(garments):
    tags = tagging(garments, view("top", "short", "V", "blue", "embroidery")).tags
    assert {tag.text for tag in tags} == {"type:Top", "colour:Blue", "Short sleeves", "V-neck", "Embroidery"}


@pytest.mark.parametrize(
    ("aspects", "conflicts"),
    [
        ("Color:blue", {"Color:blue": "colour:Red"}),
        ("sleeves:short sleeves", {"sleeves:short sleeves": "Long sleeves"}),
        ("neckline:V", {"neckline:V": "Round neckline"}),
        ("colour:Blue|colour:Red", {}),  # both are on sale
        ("colour:Red|sleeves:long-sleeved|size:M", {}),
        ("colour:Mauve", {}),  # which it has never seen
    ],
)
def test_an_aspect_that_the_media_contradicts_is_a_conflict(garments, aspects, conflicts):
    found = tagging(garments, TOP, aspects).conflicts
    assert {str(aspect): shown.text for aspect, shown in found} == conflicts


def test_aspects_that_cannot_be_judged_are_named(garments):
    unchecked = tagging(garments, TOP, "colour:Red|neckline:V|type:Boots|size:M").unchecked
    assert list(map(str, unchecked)) == ["type:Boots", "size:M"]


def test_a_saved_detector_sees_the_same_and_a_later_format_is_refused(garments, tmp_path):
    garments.detector.save(tmp_path)
    loaded = Detector.load(tmp_path)
    assert loaded.detect(TOP).mentioned == pytest.approx(garments.detector.detect(TOP).mentioned, abs=0.01)
    assert loaded.ngrams == garments.detector.ngrams

    write_json(tmp_path / INDEX_FILE, read_json(tmp_path / INDEX_FILE) | {"format": 99})
    with pytest.raises(PoetError, match="format"):
        Detector.load(tmp_path)


def test_training_twice_writes_the_same_files_so_that_no_model_trains_again(garments, tmp_path):
    garments.detector.save(tmp_path / "first")
    fit_detector(garments.items, FeatureStore(garments.folder), "en", lambda _: None).save(tmp_path / "second")
    assert folder_digest(tmp_path / "first") == folder_digest(tmp_path / "second")


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_tiny_catalogue_gives_a_detector_that_claims_nothing(garments, count, tmp_path):
    items = [Item(item.id, [], [], item.descriptions) for item in garments.items[:count]]
    fit_detector(items, FeatureStore(garments.folder), "en", lambda _: None).save(tmp_path)
    detection = Detector.load(tmp_path).detect(np.concatenate([TOP, TOP]))
    assert detection.mentioned == detection.preferred == {}
