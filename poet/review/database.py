"""Opens the review database, and migrates it: SQLite in the workspace, or the server that a URL names."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, func, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError

from poet.errors import PoetError
from poet.workspace.git import workspace_id
from poet.workspace.layout import Workspace

URL_VARIABLE = "POET_REVIEW_DATABASE"
VERSION_TABLE = "review_version"  # not Alembic's usual one, which MLflow or Prefect may have in the same database
LOCK_TIMEOUT_SECONDS = 60
WRITE_LOCK = int.from_bytes(b"poet")


class DatabaseError(PoetError):
    """The database cannot be reached or written. The same request may succeed later."""


@dataclass(frozen=True)
class Database:
    """One shop's part of the review database."""

    engine: Engine
    shop: str

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except DBAPIError as error:
            cause = str(error.orig).strip().partition("\n")[0]
            raise DatabaseError(f"the review database {self.engine.url}: {cause}") from None

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """Yield a transaction. Writers take turns, even across servers, so what one reads holds until it commits."""
        with self.reading() as connection:
            if connection.dialect.name == "sqlite":
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(select(func.pg_advisory_xact_lock(WRITE_LOCK)))
            yield connection
            connection.commit()


def review_folder(workspace: Workspace | None) -> Path:
    """Return the folder of the SQLite file and of dropped catalogues. Outside a workspace it is in the current one."""
    return (workspace or Workspace(Path.cwd())).private / "review"


def has_database(workspace: Workspace) -> bool:
    """Return whether anything can have been reviewed in a workspace."""
    return bool(os.environ.get(URL_VARIABLE)) or _local_file(workspace).exists()


@contextmanager
def open_database(workspace: Workspace | None, dataset: str = "") -> Iterator[Database]:
    """Open the reviews of a data set, by default the first, in today's format. Raises PoetError if that fails."""
    shop = dataset or (workspace.settings.matrix.datasets[0] if workspace else "")
    if url := os.environ.get(URL_VARIABLE):
        engine = _server_engine(url)
        shop = f"{workspace_id(workspace)}/{shop}" if workspace else shop  # workspaces may share a server
    else:
        engine = _sqlite_engine(_local_file(workspace))
    try:
        database = Database(engine, shop)
        _migrate(database)
        yield database
    finally:
        engine.dispose()


def _local_file(workspace: Workspace | None) -> Path:
    return review_folder(workspace) / "review.db"


def _sqlite_engine(file: Path) -> Engine:
    file.parent.mkdir(parents=True, exist_ok=True)
    engine = create_engine(URL.create("sqlite", database=str(file)), connect_args={"timeout": LOCK_TIMEOUT_SECONDS})

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.execute("PRAGMA journal_mode = WAL")  # readers do not wait for a writer
        connection.execute("PRAGMA synchronous = FULL")  # a commit outlasts a power cut

    return engine


def _server_engine(written: str) -> Engine:
    try:
        url = make_url(written)
        if url.get_backend_name() not in ("postgresql", "postgres"):
            raise ValueError
        return create_engine(url.set(drivername="postgresql+psycopg2"), pool_pre_ping=True)
    except (ArgumentError, ValueError):
        raise PoetError(f"{URL_VARIABLE} takes a URL such as postgresql://USER:PASSWORD@HOST/DATABASE") from None
    except ImportError:
        raise PoetError("PostgreSQL's driver is an extra; in a clone of Poet, run: pip install '.[postgres]'") from None


def _migrate(database: Database) -> None:
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    with database.writing() as connection:
        config = Config(attributes={"connection": connection, "version_table": VERSION_TABLE})
        config.set_main_option("script_location", "poet.review:migrations")
        try:
            command.upgrade(config, "head")
        except CommandError:
            raise PoetError(f"a later release wrote the review database {database.engine.url}; upgrade Poet") from None
