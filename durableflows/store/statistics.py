"""Reads for people, whose cost must not grow with the tables."""

from typing import Any

from django.db import connections
from django.db.models import Func, JSONField, QuerySet

# What the index durableflows_run_tag_search holds.
TAG_TERMS = Func("tags", template="durableflows_tag_terms(%(expressions)s::text)", output_field=JSONField())


def some_ids(matching: QuerySet[Any], limit: int) -> list[Any]:
    """Up to `limit` primary keys, in no order.

    A plain LIMIT tempts the planner to scan the table in the hope of early matches. A materialized
    CTE is planned for all of its rows, and still read only as far as needed.
    """
    statement, parameters = matching.order_by().values("pk").query.get_compiler(matching.db).as_sql()
    with connections[matching.db].cursor() as cursor:
        cursor.execute(
            f"WITH matching AS MATERIALIZED ({statement}) SELECT * FROM matching LIMIT %s",
            [*parameters, limit],
        )
        return [pk for (pk,) in cursor.fetchall()]
