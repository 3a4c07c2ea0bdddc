from pathlib import Path

from django.db import connection
from django.db.migrations.loader import MigrationLoader

from durableflows import migrations
from durableflows.store.schema import current_sql


def test_the_latest_migration_holds_the_readable_sql():
    latest = max(Path(migrations.__file__).parent.glob("*.sql"))
    assert latest.read_text(encoding="utf-8") == current_sql(), "Freeze store/sql/ in a new migration."


def test_the_functions_can_be_removed_and_installed_again(db):
    def functions():
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT proname FROM pg_proc WHERE proname ~ '^durableflows_|_workflow$' ORDER BY 1"
            )
            return cursor.fetchall()

    installed = functions()
    (operation,) = MigrationLoader(connection).get_migration("durableflows", "0002_functions").operations
    with connection.schema_editor() as editor:
        operation.database_backwards("durableflows", editor, None, None)
        assert functions() == []
        for _ in range(2):  # a later migration runs the same script over the earlier one's work
            operation.database_forwards("durableflows", editor, None, None)
    assert functions() == installed
