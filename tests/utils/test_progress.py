import re
import time

from poet.utils import progress as module
from poet.utils.progress import is_progress_line, progress


def test_a_log_gets_whole_lines_with_the_time_left(capsys, monkeypatch):
    monkeypatch.setattr(module, "SECONDS_BETWEEN_LINES", 0.01)
    with progress("extracting", "item", 4000, done=1000) as bar:
        for _ in range(2):
            time.sleep(0.02)
            bar.update(500)
    log = capsys.readouterr().err
    assert all(map(is_progress_line, log.splitlines())) and not is_progress_line("Wrote 4 captions; 3 are left")
    assert re.sub(r"\d\d:\d\d", "TIME", log) == (
        "extracting: 1,500 of 4,000 (38%) in TIME, about TIME left\n"
        "extracting: 2,000 of 4,000 (50%) in TIME, about TIME left\n"
    )


def test_short_work_leaves_nothing_in_a_log(capsys):
    assert list(progress("rendering", "video", 3, range(3))) == [0, 1, 2]
    assert capsys.readouterr() == ("", "")
