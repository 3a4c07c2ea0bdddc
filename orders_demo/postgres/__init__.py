"""A private PostgreSQL for the demo, the tests and the benchmarks. Not for production."""

from orders_demo.postgres.server import Postgres, PostgresError, bundled_bin_dir, free_port

__all__ = ["Postgres", "PostgresError", "bundled_bin_dir", "free_port"]
