from typing import Any

from django.db import models


def run_link(related_name: str, **options: Any) -> Any:
    """A link to a run with no constraint, whose check would lock the run's row on every checkpoint."""
    return models.ForeignKey(
        "durableflows.WorkflowRun",
        models.DO_NOTHING,
        related_name=related_name,
        db_constraint=False,
        db_index=False,
        **options,
    )


def name_field(**options: Any) -> Any:
    """An indexed name. Byte order makes comparing cheap and the same on every server."""
    return models.TextField(db_collation="C", **options)
