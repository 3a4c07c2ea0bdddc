"""Why a run is where it is, which actions fit it, and which of them is the likely remedy."""

from typing import Any

from durableflows import codec
from durableflows.admin.pages import Button, Page
from durableflows.admin.run_wording import WORDING
from durableflows.admin.values import error_box
from durableflows.exceptions import ReplayError
from durableflows.models import FailedAttempt, WorkflowRun, WorkflowStep
from durableflows.operations import showing
from durableflows.operations.actions import ACTIONS
from durableflows.statuses import EVENT_KINDS, EntryKind, EntryStatus, RunKind, RunStatus
from durableflows.store.records import Json
from durableflows.store.rewinding import act_after_failure, current_history


class Diagnosis:
    def __init__(self, page: Page, run: WorkflowRun, shown: Json) -> None:
        self._page, self._run = page, run
        self._history = current_history(run).only("position", "kind", "name", "status", "child", "attempts")
        self._calls = self._history.exclude(kind__in=EVENT_KINDS)
        self._offered = [name for name in WORDING if self._fits(name, known=shown["known"])]

        self.status = run.status
        self.heading, self.text, self.advice = "", shown["reason"], ""
        self.error = error_box(shown["error"])
        self.entry: WorkflowStep | None = None
        self.mismatch: Any = None
        self.remedies: list[Button] = []
        if run.status == RunStatus.FAILED:
            self._failed()
        elif run.status == RunStatus.BLOCKED:
            self._blocked()
        elif run.status == RunStatus.WAITING:
            self._waiting()
        elif run.status == RunStatus.PAUSED:
            self.heading, self.error = "Paused", None
            self._prescribe("resume")
        elif run.status == RunStatus.QUEUED:
            self.heading, self.error = "Queued", None
        elif run.status in (RunStatus.CANCELLED, RunStatus.TERMINATED):
            self.heading, self.text = run.status.title(), self.error["message"] if self.error else self.text
            self.error = None
        if self.text == f"{self.heading}.":
            self.text = ""
        if self.entry and (lead := self._lead(self.entry)):
            self.remedies.insert(0, lead)
        self.buttons = [self._button(name) for name in self._offered]

    def _lead(self, entry: WorkflowStep) -> Button | None:
        """Where to look next, when the cause is in another run."""
        if entry.child_id:
            return Button("Open its run", self._page.url("workflowrun_change", entry.child_id))
        if entry.kind != EntryKind.JOIN or self.mismatch:
            return None
        status = "failed" if entry.status == EntryStatus.SUCCEEDED else "open"
        url = self._page.url("workflowrun_changelist", parent=self._run.pk, status=status)
        return Button(f"Show {status} children", url)

    def _fits(self, action: str, *, known: bool) -> bool:
        run = self._run
        if action in ("signal", "query", "fork") and run.kind != RunKind.WORKFLOW:
            return False
        if action == "query" and not known:
            return False
        return run.status in ACTIONS[action].statuses and self._page.may(ACTIONS[action].permission)

    def _button(self, action: str, label: str = "", **given: Any) -> Button:
        url = self._page.url("workflowrun_act", action, run=self._run.pk, **given)
        return Button(label or WORDING[action].label, url, danger=WORDING[action].danger)

    def _withdraw(self, action: str) -> None:
        self._offered = [name for name in self._offered if name != action]

    def _prescribe(self, action: str, label: str = "", **given: Any) -> None:
        if action in self._offered:
            self.remedies.append(self._button(action, label, **given)._replace(primary=True))
            if not given:
                self._withdraw(action)

    def _failed(self) -> None:
        position = self._run.failed_position
        self.entry = None if position is None else self._history.filter(position=position).first()
        self.heading, self.text = "Failed at" if self.entry else "Failed", ""
        if acted := act_after_failure(self._run):
            undone = acted.kind == EntryKind.COMPENSATION
            self._withdraw("retry")
            went_on = (
                "Compensations have undone its earlier steps" if undone else "It ran more steps after that"
            )
            self.advice = f"{went_on}, so it cannot go on from there. A fork runs it again."
            self._prescribe("fork", "Fork from the start", from_step=self._run.history_start)
        else:
            self._prescribe("retry")

    def _blocked(self) -> None:
        run, page = self._run, self._page
        self.heading = "Blocked"
        if self.error and self.error["name"] == ReplayError.__name__:
            error = codec.decode_error(run.error or "")
            if isinstance(error, ReplayError) and error.position is not None:
                self.heading = "Blocked: the code no longer fits the history at"
                self.text, self.error = "", None
                self.mismatch, self.entry = error, self._history.filter(position=error.position).first()
                self.advice = "Restore the old order of calls, or guard the change with patched(). "
        if self.error and self.text in (
            self.error["message"],
            f"{self.error['name']}: {self.error['message']}",
        ):
            self.text = ""
        if run.kind == RunKind.WORKFLOW:
            self.advice += "A blocked run is tried again when a worker starts with other code."
        if "retry" in self._offered:
            self._withdraw("resume")  # the same thing, for a blocked run
        self._prescribe("retry")
        self._prescribe("resume")
        if run.kind == RunKind.DELIVERY and page.may("view_outboxmessage") and page.may("skip_outboxmessage"):
            self.remedies.append(Button("Skip", page.url("outboxmessage_act", run.pk, "skip"), danger=True))

    def _waiting(self) -> None:
        self.heading, self.error = "Waiting", None
        entry = self._calls.last()
        if entry is None or entry.status not in (EntryStatus.WAITING, EntryStatus.RETRYING):
            return
        self.heading, self.entry = "Waiting at", entry
        if entry.status == EntryStatus.RETRYING:
            attempts = FailedAttempt.objects.using(self._page.database).filter(
                run=self._run, position=entry.position
            )
            latest = attempts.order_by("-started_at").values_list("error", flat=True).first()
            self.status, self.heading = entry.status, "Retrying"
            self.error = error_box(showing.describe_error(latest))
        elif entry.kind == EntryKind.SIGNAL:
            self._prescribe("signal", "Send the signal", name=entry.name)
        elif entry.kind == EntryKind.CONDITION:
            self._prescribe("signal", "Send a signal")
