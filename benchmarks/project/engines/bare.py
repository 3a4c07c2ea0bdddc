"""The floor: the same ORM writes, a transaction each, with no queue and no checkpoint."""

from concurrent.futures import ThreadPoolExecutor

from django.db import connection, transaction

from benchmarks.project.ledger.bodies import write
from benchmarks.project.shapes import SHAPES


def setup() -> None:
    with connection.cursor() as cursor:
        cursor.execute("CREATE TABLE wanted (shape text, runs int)")


def enqueue(shape: str, runs: int) -> None:
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO wanted VALUES (%s, %s)", [shape, runs])


def work(threads: int, index: int, processes: int) -> None:
    with connection.cursor() as cursor:
        cursor.execute("SELECT shape, runs FROM wanted")
        shape, runs = cursor.fetchone()
    writes = SHAPES[shape].writes

    def perform(run: int) -> None:
        for number in range(writes):
            with transaction.atomic():
                write(run, number, number == writes - 1)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(perform, range(index, runs, processes)))
