"""How each action on a run is put to the person who is about to take it."""

from durableflows.admin import forms
from durableflows.admin.confirming import Wording

START = Wording("Start", "Started", "The run is queued at once, for a worker to take.", forms.StartForm)
WORDING = {
    "retry": Wording(
        "Retry",
        "Retrying",
        "The run goes on from what failed or blocked it. Steps that succeeded do not run again.",
    ),
    "resume": Wording("Resume", "Resumed", "The run goes on from where it stopped."),
    "signal": Wording(
        "Signal", "Sent the signal to", "The run keeps the signal until it reads it.", forms.SignalForm
    ),
    "query": Wording("Query", "Queried", "Reads the run's state and changes nothing.", forms.QueryForm),
    "fork": Wording(
        "Fork",
        "Forked",
        "Starts a new run on a copy of the history before a step. That step and all later ones run again. "
        "Earlier ones do not, even those that a compensation has undone.",
        forms.ForkForm,
    ),
    "pause": Wording(
        "Pause",
        "Pausing",
        "A step that is running finishes. Then the run stops until it is resumed.",
        forms.ReasonForm,
    ),
    "cancel": Wording(
        "Cancel",
        "Cancelling",
        "The run stops at its next step or wait, and runs its clean-up and compensations. So do its children.",
        forms.ReasonForm,
        danger=True,
    ),
    "terminate": Wording(
        "Terminate",
        "Terminating",
        "The run and its children end with no clean-up and no compensation. This cannot be undone.",
        forms.ReasonForm,
        danger=True,
    ),
    "delete": Wording(
        "Delete",
        "Deleted",
        "Erases the run with its history, signals and children, and frees its key. This cannot be undone.",
        danger=True,
    ),
}
