"""The demo's own database: kept between commands, and shared by those that run at the same time."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from orders_demo.environment import state_dir
from orders_demo.postgres.server import Postgres, PostgresError, scratch_dir


@contextmanager
def _turn() -> Iterator[None]:
    with (state_dir() / "postgres.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _alone(users: TextIO) -> bool:
    try:
        fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _data_dir() -> Path:
    home = state_dir() / "postgres"
    # `nobody` may be unable to enter root's checkout, so the data lives elsewhere, behind a link. A target
    # that is not ours was cleaned away and made again by someone else.
    if os.geteuid() == 0 and not (home.exists() and home.stat().st_uid == 0):
        target = scratch_dir()
        target.chmod(0o711)
        home.unlink(missing_ok=True)
        home.symlink_to(target)
    return home / "data"


@contextmanager
def demo_database() -> Iterator[Postgres]:
    """The first command in starts the server, and the last one out stops it."""
    with (state_dir() / "postgres.users").open("w") as users:
        with _turn():
            fcntl.flock(users, fcntl.LOCK_SH)
            server = Postgres(_data_dir()).__enter__()
        try:
            yield server
        finally:
            with _turn():
                if _alone(users):
                    server.close()
                fcntl.flock(users, fcntl.LOCK_UN)


def erase_demo_database() -> None:
    home = state_dir() / "postgres"
    with _turn(), (state_dir() / "postgres.users").open("w") as users:
        if not _alone(users):
            raise PostgresError("The demo's database is in use. Stop `make serve` first.")
        if home.exists():
            Postgres(_data_dir()).close()  # a command that was killed leaves its server running
            shutil.rmtree(home.resolve())
        home.unlink(missing_ok=True)
