from pathlib import Path

from django.db import migrations

DROP_FUNCTIONS = """
DO $$
DECLARE
    own regprocedure;
BEGIN
    FOR own IN
        SELECT oid FROM pg_proc WHERE pronamespace = quote_ident(current_schema())::regnamespace
            AND (starts_with(proname, 'durableflows_') OR proname IN ('enqueue_workflow', 'signal_workflow'))
    LOOP
        EXECUTE format('DROP ROUTINE %s CASCADE', own);
    END LOOP;
END $$
"""


class Migration(migrations.Migration):
    dependencies = [("durableflows", "0001_initial")]

    operations = [
        migrations.RunSQL([Path(__file__).with_suffix(".sql").read_text(encoding="utf-8")], [DROP_FUNCTIONS]),
    ]
