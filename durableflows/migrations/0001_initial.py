import django.db.models.deletion
import django.db.models.functions.comparison
import django.db.models.functions.text
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Admission",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("queue", models.TextField()),
                ("concurrency_key", models.TextField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Queue",
            fields=[
                ("name", models.TextField(db_collation="C", primary_key=True, serialize=False)),
                ("paused", models.BooleanField(db_default=False)),
            ],
            options={
                "default_permissions": ("view", "change"),
            },
        ),
        migrations.CreateModel(
            name="QueueRate",
            fields=[
                ("queue", models.TextField(db_collation="C", primary_key=True, serialize=False)),
                ("spent_until", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="WorkflowRun",
            fields=[
                ("id", models.UUIDField(editable=False, primary_key=True, serialize=False)),
                ("workflow", models.TextField(db_collation="C")),
                ("kind", models.TextField(db_default="workflow")),
                (
                    "status",
                    models.TextField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("waiting", "Waiting"),
                            ("paused", "Paused"),
                            ("blocked", "Blocked"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                            ("terminated", "Terminated"),
                        ],
                        db_collation="C",
                    ),
                ),
                ("reason", models.TextField(blank=True, db_default="")),
                ("key", models.TextField(blank=True, null=True)),
                ("holds_key", models.BooleanField(db_default=False)),
                ("queue", models.TextField(db_collation="C")),
                ("priority", models.SmallIntegerField(db_default=0)),
                ("concurrency_key", models.TextField(blank=True, null=True)),
                ("input", models.TextField()),
                ("input_is_plain", models.BooleanField(db_default=False)),
                ("input_digests", models.JSONField(blank=True, null=True)),
                ("result", models.TextField(blank=True, null=True)),
                ("error", models.TextField(blank=True, null=True)),
                ("options", models.JSONField(blank=True, null=True)),
                ("context", models.TextField(blank=True, null=True)),
                ("tags", models.JSONField(blank=True, null=True)),
                ("subjects", models.JSONField(blank=True, null=True)),
                ("detached", models.BooleanField(db_default=False)),
                ("history_start", models.IntegerField(db_default=0)),
                ("revision", models.IntegerField(db_default=0)),
                ("failed_position", models.IntegerField(blank=True, null=True)),
                ("created_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
                (
                    "forked_from",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="durableflows.workflowrun",
                    ),
                ),
                (
                    "parent",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="children",
                        to="durableflows.workflowrun",
                    ),
                ),
            ],
            options={
                "verbose_name": "run",
                "permissions": (
                    ("start_workflowrun", "Can start run"),
                    ("signal_workflowrun", "Can signal run"),
                    ("query_workflowrun", "Can query run"),
                    ("cancel_workflowrun", "Can cancel run"),
                    ("terminate_workflowrun", "Can terminate run"),
                    ("pause_workflowrun", "Can pause run"),
                    ("resume_workflowrun", "Can resume run"),
                    ("retry_workflowrun", "Can retry run"),
                    ("fork_workflowrun", "Can fork run"),
                    ("export_workflowrun", "Can export run"),
                ),
                "default_permissions": ("view", "delete"),
            },
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("host", models.TextField()),
                ("pid", models.IntegerField()),
                ("threads", models.IntegerField()),
                ("queues", models.JSONField(null=True)),
                ("workflows", models.JSONField()),
                ("version", models.TextField()),
                ("stopping", models.BooleanField(db_default=False)),
                ("abandoned_runs", models.JSONField(null=True)),
                ("started_at", models.DateTimeField()),
                ("expires_at", models.DateTimeField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="AuditEntry",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("who", models.TextField()),
                ("action", models.TextField()),
                ("run_id", models.UUIDField(blank=True, null=True)),
                ("target", models.TextField(blank=True)),
                ("detail", models.TextField(blank=True)),
                (
                    "via",
                    models.TextField(choices=[("admin", "Admin"), ("api", "API"), ("command", "Command")]),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, verbose_name="when")),
            ],
            options={
                "verbose_name_plural": "audit entries",
                "default_permissions": ("view",),
                "indexes": [
                    models.Index(
                        condition=models.Q(("run_id__isnull", False)),
                        fields=["run_id", "id"],
                        name="durableflows_audit_run",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="OutboxSubscription",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("handler", models.TextField(db_collation="C")),
                ("pattern", models.TextField(db_collation="C")),
                ("queue", models.TextField(db_collation="C")),
                ("seen_at", models.DateTimeField()),
                ("caught_up_to", models.BigIntegerField(null=True)),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(
                        condition=models.Q(("caught_up_to__isnull", False)),
                        fields=["caught_up_to"],
                        name="durableflows_subscription_new",
                    )
                ],
                "constraints": [
                    models.UniqueConstraint(
                        fields=("handler", "pattern", "queue"), name="durableflows_subscription"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Schedule",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("name", models.TextField(db_collation="C")),
                ("workflow", models.TextField(db_collation="C")),
                ("cron", models.TextField(blank=True, db_default="")),
                ("every", models.FloatField(blank=True, null=True)),
                ("timezone", models.TextField()),
                ("missed", models.TextField()),
                ("overlap", models.TextField()),
                ("input", models.TextField()),
                ("options", models.JSONField(blank=True, null=True)),
                ("context", models.TextField(blank=True, null=True)),
                ("declared", models.BooleanField(db_default=False)),
                ("confirmed_at", models.DateTimeField(blank=True, null=True)),
                ("superseded", models.JSONField(blank=True, null=True)),
                ("paused", models.BooleanField(db_default=False)),
                ("next_at", models.DateTimeField(blank=True, null=True)),
                ("due_at", models.DateTimeField(blank=True, null=True)),
                ("revision", models.BigIntegerField(db_default=0)),
                ("last_at", models.DateTimeField(blank=True, null=True)),
                ("error", models.TextField(blank=True, db_default="")),
                ("created_at", models.DateTimeField()),
                (
                    "last_run",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="durableflows.workflowrun",
                    ),
                ),
            ],
            options={
                "default_permissions": ("view", "change", "delete"),
            },
        ),
        migrations.CreateModel(
            name="OutboxMessage",
            fields=[
                ("id", models.UUIDField(editable=False, primary_key=True, serialize=False)),
                ("topic", models.TextField(db_collation="C")),
                ("key", models.TextField(blank=True, db_collation="C", null=True)),
                ("payload", models.TextField()),
                (
                    "state",
                    models.TextField(
                        choices=[("pending", "Pending"), ("unhandled", "Unhandled"), ("relayed", "Relayed")],
                        db_collation="C",
                    ),
                ),
                ("sequence", models.BigIntegerField()),
                ("context", models.TextField(blank=True, null=True)),
                ("subjects", models.JSONField(blank=True, null=True)),
                ("subscriptions", models.JSONField(blank=True, null=True)),
                ("delivery_ids", models.JSONField(blank=True, null=True)),
                ("position", models.IntegerField(blank=True, null=True)),
                ("created_at", models.DateTimeField()),
                ("relayed_at", models.DateTimeField(blank=True, null=True)),
                (
                    "run",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="messages",
                        to="durableflows.workflowrun",
                    ),
                ),
            ],
            options={
                "permissions": (
                    ("retry_outboxmessage", "Can retry the deliveries of an outbox message"),
                    ("skip_outboxmessage", "Can skip the deliveries of an outbox message"),
                ),
                "default_permissions": ("view",),
            },
        ),
        migrations.CreateModel(
            name="InboxItem",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("kind", models.TextField()),
                ("name", models.TextField(db_default="")),
                ("payload", models.TextField(blank=True, null=True)),
                ("payload_is_plain", models.BooleanField(db_default=False)),
                ("dedupe", models.TextField(blank=True, null=True)),
                ("held_for", models.TextField(blank=True, null=True)),
                ("held_until", models.DateTimeField(blank=True, null=True)),
                ("sent_at", models.DateTimeField()),
                ("due_at", models.DateTimeField(blank=True, null=True)),
                ("position", models.IntegerField(blank=True, null=True)),
                ("answer", models.TextField(blank=True, null=True)),
                ("error", models.TextField(blank=True, null=True)),
                (
                    "run",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="inbox",
                        to="durableflows.workflowrun",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="FailedAttempt",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("position", models.IntegerField()),
                ("number", models.IntegerField()),
                ("error", models.TextField()),
                ("started_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField()),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="failed_attempts",
                        to="durableflows.workflowrun",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="WorkflowStep",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("position", models.IntegerField()),
                ("kind", models.TextField()),
                ("name", models.TextField()),
                ("status", models.TextField()),
                ("arguments", models.TextField(blank=True, null=True)),
                ("digest", models.TextField(blank=True, null=True)),
                ("outcome", models.TextField(blank=True, null=True)),
                ("heartbeat", models.TextField(blank=True, null=True)),
                ("attempts", models.IntegerField(db_default=0)),
                ("setbacks", models.IntegerField(db_default=0)),
                ("started_at", models.DateTimeField()),
                ("wake_at", models.DateTimeField(blank=True, null=True)),
                ("ended_at", models.DateTimeField(blank=True, null=True)),
                (
                    "child",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="durableflows.workflowrun",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="steps",
                        to="durableflows.workflowrun",
                    ),
                ),
            ],
            options={
                "verbose_name": "history entry",
                "verbose_name_plural": "history entries",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Work",
            fields=[
                (
                    "run",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="work",
                        serialize=False,
                        to="durableflows.workflowrun",
                    ),
                ),
                ("workflow", models.TextField(db_collation="C")),
                ("queue", models.TextField(db_collation="C")),
                ("priority", models.SmallIntegerField()),
                ("state", models.TextField()),
                ("due_at", models.DateTimeField(null=True)),
                ("token", models.BigIntegerField(db_default=0)),
                ("concurrency_key", models.TextField(db_collation="C", null=True)),
                ("turn", models.BigIntegerField(null=True)),
                ("woken", models.BooleanField(db_default=False)),
                ("children_ended", models.IntegerField(db_default=0)),
                ("wake_at_children", models.IntegerField(null=True)),
                ("cancel_reason", models.TextField(null=True)),
                ("pause_wanted", models.BooleanField(db_default=False)),
                ("crashes", models.SmallIntegerField(db_default=0)),
                ("crash_position", models.IntegerField(null=True)),
                ("blocked_versions", models.JSONField(null=True)),
                ("announce", models.BooleanField(db_default=False)),
                (
                    "worker",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="work",
                        to="durableflows.worker",
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddIndex(
            model_name="workflowrun",
            index=models.Index(fields=["status", "id"], name="durableflows_run_status"),
        ),
        migrations.AddIndex(
            model_name="workflowrun",
            index=models.Index(fields=["workflow", "id"], name="durableflows_run_workflow"),
        ),
        migrations.AddIndex(
            model_name="workflowrun",
            index=models.Index(fields=["queue", "id"], name="durableflows_run_queue"),
        ),
        migrations.AddIndex(
            model_name="workflowrun",
            index=models.Index(
                django.db.models.functions.comparison.Collate(
                    django.db.models.functions.text.Reverse(django.db.models.functions.text.Lower("key")), "C"
                ),
                condition=models.Q(("key__isnull", False)),
                name="durableflows_run_key_search",
            ),
        ),
        migrations.AddIndex(
            model_name="workflowrun",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", False)),
                fields=["ended_at"],
                name="durableflows_run_ended",
            ),
        ),
        migrations.AddIndex(
            model_name="workflowrun",
            index=models.Index(
                condition=models.Q(("parent__isnull", False)),
                fields=["parent", "id"],
                name="durableflows_run_children",
            ),
        ),
        migrations.AddIndex(
            model_name="workflowrun",
            index=models.Index(
                condition=models.Q(
                    ("detached", False), ("ended_at__isnull", True), ("parent__isnull", False)
                ),
                fields=["parent"],
                name="durableflows_run_open_children",
            ),
        ),
        migrations.AddConstraint(
            model_name="workflowrun",
            constraint=models.UniqueConstraint(
                condition=models.Q(("holds_key", True)), fields=("key",), name="durableflows_run_key"
            ),
        ),
        migrations.AddIndex(
            model_name="schedule",
            index=models.Index(
                condition=models.Q(("declared", False), ("due_at__isnull", False)),
                fields=["workflow", "due_at"],
                name="durableflows_schedule_due",
            ),
        ),
        migrations.AddIndex(
            model_name="schedule",
            index=models.Index(
                condition=models.Q(("declared", True)), fields=["name"], name="durableflows_schedule_code"
            ),
        ),
        migrations.AddConstraint(
            model_name="schedule",
            constraint=models.UniqueConstraint(fields=("name",), name="durableflows_schedule_name"),
        ),
        migrations.AddIndex(
            model_name="outboxmessage",
            index=models.Index(fields=["state", "id"], name="durableflows_message_state"),
        ),
        migrations.AddIndex(
            model_name="outboxmessage",
            index=models.Index(fields=["topic", "id"], name="durableflows_message_topic"),
        ),
        migrations.AddIndex(
            model_name="outboxmessage",
            index=models.Index(
                condition=models.Q(("key__isnull", False)),
                fields=["key", "id"],
                name="durableflows_message_key",
            ),
        ),
        migrations.AddIndex(
            model_name="outboxmessage",
            index=models.Index(
                condition=models.Q(("run__isnull", False)),
                fields=["run", "position"],
                name="durableflows_message_run",
            ),
        ),
        migrations.AddIndex(
            model_name="outboxmessage",
            index=models.Index(
                condition=models.Q(("relayed_at__isnull", True)),
                fields=["state", "sequence"],
                name="durableflows_message_line",
            ),
        ),
        migrations.AddIndex(
            model_name="outboxmessage",
            index=models.Index(
                condition=models.Q(("relayed_at__isnull", False)),
                fields=["relayed_at"],
                name="durableflows_message_relayed",
            ),
        ),
        migrations.AddIndex(
            model_name="inboxitem",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)),
                fields=["due_at"],
                name="durableflows_inbox_due",
            ),
        ),
        migrations.AddIndex(
            model_name="inboxitem",
            index=models.Index(
                condition=models.Q(("kind__in", ["signal", "ask"])),
                fields=["run", "position", "id"],
                name="durableflows_inbox_signals",
            ),
        ),
        migrations.AddIndex(
            model_name="inboxitem",
            index=models.Index(
                condition=models.Q(("kind__in", ["signal", "ask"]), _negated=True),
                fields=["run"],
                name="durableflows_inbox_steering",
            ),
        ),
        migrations.AddConstraint(
            model_name="inboxitem",
            constraint=models.UniqueConstraint(
                condition=models.Q(("dedupe__isnull", False)),
                fields=("run", "dedupe"),
                name="durableflows_inbox_dedupe",
            ),
        ),
        migrations.AddConstraint(
            model_name="inboxitem",
            constraint=models.UniqueConstraint(
                condition=models.Q(("held_for__isnull", False)),
                fields=("held_for", "dedupe"),
                name="durableflows_inbox_held",
            ),
        ),
        migrations.AddConstraint(
            model_name="failedattempt",
            constraint=models.UniqueConstraint(
                fields=("run", "position", "started_at"), name="durableflows_attempt_once"
            ),
        ),
        migrations.AddIndex(
            model_name="workflowstep",
            index=models.Index(
                condition=models.Q(("child__isnull", False)),
                fields=["child", "status"],
                name="durableflows_step_child",
            ),
        ),
        migrations.AddConstraint(
            model_name="workflowstep",
            constraint=models.UniqueConstraint(fields=("run", "position"), name="durableflows_step_position"),
        ),
        migrations.AddIndex(
            model_name="work",
            index=models.Index(
                condition=models.Q(("state", "ready")),
                fields=["queue", "workflow", "priority", "due_at"],
                name="durableflows_work_ready",
            ),
        ),
        migrations.AddIndex(
            model_name="work",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False), ("state", "waiting")),
                fields=["due_at"],
                name="durableflows_work_timers",
            ),
        ),
        migrations.AddIndex(
            model_name="work",
            index=models.Index(
                condition=models.Q(("worker__isnull", False)),
                fields=["queue"],
                name="durableflows_work_running",
            ),
        ),
        migrations.AddIndex(
            model_name="work",
            index=models.Index(
                condition=models.Q(("state__in", ["blocked", "suspect"])),
                fields=["state", "workflow"],
                name="durableflows_work_troubled",
            ),
        ),
        migrations.AddIndex(
            model_name="work",
            index=models.Index(
                condition=models.Q(("concurrency_key__isnull", False), ("turn__isnull", True)),
                fields=["queue", "concurrency_key", "state", "-priority", "due_at"],
                name="durableflows_work_keyed",
            ),
        ),
        migrations.AddIndex(
            model_name="work",
            index=models.Index(
                condition=models.Q(("turn__isnull", False)),
                fields=["concurrency_key", "turn"],
                name="durableflows_work_turns",
            ),
        ),
    ]
