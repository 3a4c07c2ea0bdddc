"""Reads for people, whose cost must not grow with the tables."""

from typing import Any

from django.db import connections
from django.db.models import Func, JSONField, QuerySet

# What the index durableflows_run_tag_search holds.
TAG_TERMS = Func("tags", template="durableflows_tag_terms(%(expressions)s::text)", output_field=JSONField())
# A condition is common when it has this many matches in this many runs, at both ends of the table. The oldest
# come first and are few, since that is all that a rare condition pays. Without them, the last page of a
# small recent batch would walk the whole table.
_SAMPLES = (("ASC", 3, 100), ("DESC", 20, 2000))


def ids_if_few(matching: QuerySet[Any], most: int) -> list[Any] | None:
    """The primary keys, in no order. None if there are more than `most`, or the samples show that they are common.

    The samples spare a GIN index from gathering all matches, which it does before it gives the first.
    Each stands in for the table under its name.

    A plain LIMIT tempts the planner to scan the table in the hope of early matches. A materialized
    CTE is planned for all of its rows, and still read only as far as needed.
    """
    statement, parameters = matching.order_by().values("pk").query.get_compiler(matching.db).as_sql()
    table = matching.model._meta.db_table
    common = " AND ".join(
        f"EXISTS (WITH {table} AS (SELECT * FROM {table} ORDER BY id {order} LIMIT {size}) "
        f"{statement} OFFSET {matches - 1})"
        for order, matches, size in _SAMPLES
    )
    some = f"ARRAY(WITH matching AS MATERIALIZED ({statement}) SELECT * FROM matching LIMIT %s)"
    with connections[matching.db].cursor() as cursor:
        cursor.execute(
            f"SELECT CASE WHEN {common} THEN NULL ELSE {some} END",
            [*parameters * (len(_SAMPLES) + 1), most + 1],
        )
        (ids,) = cursor.fetchone()
    return None if ids is None or len(ids) > most else list(ids)
