"""Django signals, sent after the commit by the process that made it. Each has `run`, a WorkflowRun.

They suit logs and alerts. One can be lost in a crash; use the outbox for what must happen.
"""

from django.dispatch import Signal

run_ended = Signal()
run_blocked = Signal()
step_failed = Signal()  # also: step (its name), attempt, error, will_retry
