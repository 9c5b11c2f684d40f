"""Running git and DVC."""

import pytest

from poet.errors import PoetError
from poet.workspace.git import run_git


def test_a_command_that_fails_in_silence_still_gives_a_cause(tmp_path):
    with pytest.raises(PoetError, match=r"failed: its exit status was 1$"):
        run_git(tmp_path, "config", "no.such-key")
