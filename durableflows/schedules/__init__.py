"""Runs that start by the clock."""

from durableflows.schedules.declaring import schedule
from durableflows.schedules.handles import (
    ScheduleHandle,
    ScheduleNotFound,
    acreate_schedule,
    aget_schedule,
    create_schedule,
    get_schedule,
)

__all__ = [
    "ScheduleHandle",
    "ScheduleNotFound",
    "acreate_schedule",
    "aget_schedule",
    "create_schedule",
    "get_schedule",
    "schedule",
]
