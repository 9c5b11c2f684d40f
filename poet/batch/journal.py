"""The outcomes so far, kept beside the output until it is written, so that a stopped job carries on."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from poet.batch.tasks import Outcome, Task
from poet.errors import PoetError

FORMAT = "1"


class Journal:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database

    def has(self, task: Task) -> bool:
        """A row that failed is tried again, since its file may have been put right."""
        query = "SELECT 1 FROM outcomes WHERE row = ? AND stamp = ? AND succeeded"
        return bool(self.database.execute(query, (task.row, task.stamp)).fetchone())

    def add(self, done: Iterable[tuple[Task, Outcome]]) -> None:
        with self.database:
            rows = [(task.row, task.stamp, not outcome.error, json.dumps(outcome)) for task, outcome in done]
            self.database.executemany("REPLACE INTO outcomes VALUES (?, ?, ?, ?)", rows)

    def outcome(self, row: int) -> Outcome:
        return Outcome(*json.loads(self.database.execute("SELECT * FROM outcomes WHERE row = ?", (row,)).fetchone()[3]))


@contextmanager
def journal_for(out: Path, identity: Mapping[str, str]) -> Iterator[Journal]:
    """It is deleted when the block ends well. `identity` names all that a resumed job must share with the first."""
    path, identity = out.with_name(f"{out.name}.progress"), {"format": FORMAT, **identity}
    out.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=0)) as database:
            database.executescript(
                """PRAGMA locking_mode = EXCLUSIVE;
                BEGIN EXCLUSIVE;
                CREATE TABLE IF NOT EXISTS job (name TEXT PRIMARY KEY, value TEXT);
                CREATE TABLE IF NOT EXISTS outcomes (row INTEGER PRIMARY KEY, stamp, succeeded, outcome);
                COMMIT;"""
            )
            has_work = database.execute("SELECT 1 FROM outcomes WHERE succeeded").fetchone()
            if has_work and (
                changed := [
                    name for name, value in database.execute("SELECT * FROM job") if identity.get(name) != value
                ]
            ):
                raise PoetError(
                    f"{path} is from a job with another {changed[0]}; delete it to start anew, or name another --out"
                )
            with database:
                database.executemany("REPLACE INTO job VALUES (?, ?)", identity.items())
            yield Journal(database)
            path.unlink()
    except sqlite3.Error as error:
        cause = "another job is writing to it" if "locked" in str(error) else error
        raise PoetError(f"{path}: {cause}") from None
