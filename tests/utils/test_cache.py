"""What the user's cache holds is computed once, and is never stale."""

import os
from unittest.mock import Mock

import pytest

from poet.utils import cache
from poet.utils.cache import cached_file_digest, cached_json
from poet.utils.files import file_digest


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def weights(tmp_path, monkeypatch):
    """A file that counts as large."""
    monkeypatch.setattr(cache, "MIN_CACHED_BYTES", 1)
    monkeypatch.setattr(cache, "file_digest", Mock(wraps=file_digest))
    path = tmp_path / "weights"
    path.write_bytes(b"old")
    return path


def test_a_value_is_computed_once_for_each_key():
    compute = Mock(side_effect=["红", "蓝"])
    assert [cached_json("kind", key, compute) for key in (1, 2, 1)] == ["红", "蓝", "红"]


def test_a_damaged_entry_is_replaced(folder):
    compute = Mock(side_effect=[1, 2])
    cached_json("kind", "key", compute)
    (entry,) = folder.rglob("*.json")
    entry.write_text("{")
    assert [cached_json("kind", "key", compute) for _ in range(2)] == [2, 2]


def test_a_cache_that_cannot_be_written_is_no_error(folder):
    folder.write_text("a file in its place")
    assert cached_json("kind", "key", lambda: 1) == 1


def test_an_unchanged_file_is_read_once(weights, monkeypatch):
    monkeypatch.setattr(cache, "SETTLED_SECONDS", -1)
    assert cached_file_digest(weights) == cached_file_digest(weights) == file_digest(weights)
    assert cache.file_digest.call_count == 1


def test_a_change_is_seen_even_if_it_keeps_the_size_and_the_modification_time(weights, monkeypatch):
    monkeypatch.setattr(cache, "SETTLED_SECONDS", -1)
    before = weights.stat()
    old_digest = cached_file_digest(weights)
    while weights.stat().st_ctime_ns == before.st_ctime_ns:  # until the file system's clock has ticked
        weights.write_bytes(b"new")
        os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cached_file_digest(weights) == file_digest(weights) != old_digest


def test_a_file_that_may_still_be_changing_is_not_remembered(weights, folder, monkeypatch):
    monkeypatch.setattr(cache, "SETTLED_SECONDS", 3600)
    assert cached_file_digest(weights) == file_digest(weights)
    assert not folder.exists()
