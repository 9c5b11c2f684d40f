import pytest

from tests.review.support import english_model, reviewing, write_products


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return english_model(tmp_path_factory.mktemp("english"))


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("POET_MEDIA_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def catalog(tmp_path):
    return write_products(tmp_path / "new.csv")


@pytest.fixture
def reviewer(catalog, model):
    with reviewing(catalog, model) as reviewer:
        yield reviewer
