"""Starting a run, and acting on one run or many."""

from django import forms
from django.contrib import messages
from django.http import Http404, HttpResponse, HttpResponseRedirect

from durableflows import codec
from durableflows.admin.confirming import VIA, form_for, refuse, tell
from durableflows.admin.pages import Missing, Page
from durableflows.admin.run_list import RunFilters
from durableflows.admin.run_rows import as_id, name_of, rows_of
from durableflows.admin.run_wording import START, WORDING
from durableflows.client.handles import Handle
from durableflows.exceptions import DurableFlowsError, Refused
from durableflows.models import WorkflowRun
from durableflows.operations import search
from durableflows.operations.actions import ACTIONS, Outcome, perform

MOST_AT_ONCE = 500
RUNS_LISTED = 20
REFUSALS_LISTED = 5
ROOM_FOR_ANSWERS = 200_000  # characters


def start(page: Page) -> HttpResponse:
    page.require(ACTIONS["start"].permission)
    form = form_for(page, START)
    if form.is_valid():
        try:
            outcome = perform(
                "start", None, who=page.request.user, via=VIA, database=page.database, **form.cleaned_data
            )
        except DurableFlowsError as error:
            refuse(form, error)
        else:
            if outcome.changed:
                tell(page, "Started the run.")
            else:
                tell(page, "This run has that key already, so no other was started.", messages.WARNING)
            return HttpResponseRedirect(page.url("workflowrun_change", outcome.handle.id))
    back = page.url("workflowrun_changelist")
    return page.render("confirm", "Start a run", tab="Runs", wording=START, form=form, back=back)


def _chosen(page: Page, action: str) -> list[WorkflowRun]:
    """A POST names each run, so it reaches only those that the confirmation counted."""
    request = page.request
    if request.method != "POST" and "everything" in request.GET:
        runs = RunFilters(request.GET).runs(page.database).filter(status__in=ACTIONS[action].statuses)
    else:
        given = (request.POST if request.method == "POST" else request.GET).getlist("run")
        runs = search.find_runs(page.database).filter(pk__in=[as_id(text) for text in given])
    return list(runs[: MOST_AT_ONCE + 1])


def act(page: Page, action: str) -> HttpResponse:
    if action not in WORDING:
        raise Http404("There is no such action.")
    page.require(ACTIONS[action].permission)
    wording, chosen = WORDING[action], _chosen(page, action)
    runs = chosen[:MOST_AT_ONCE]
    if not runs:
        raise Missing(f"There is no run to {action}", "Select some in the list of runs.")
    single = runs[0] if len(runs) == 1 else None
    filters = {name: page.request.GET.get(name) for name in RunFilters.base_fields}
    back = (
        page.url("workflowrun_change", single.pk) if single else page.url("workflowrun_changelist", **filters)
    )
    form = form_for(page, wording)
    if not single:
        form.fields.pop("key", None)

    done: dict[WorkflowRun, Outcome] = {}
    if form.is_valid():
        done = _perform_each(page, action, runs, form)
        if done and action != "query":
            count = len(done)
            whom = f"run {name_of(single)}" if single else f"{count:,} run{'s' if count > 1 else ''}"
            tell(page, f"{wording.done} {whom}.")
            if single and action == "delete":
                back = page.url("workflowrun_changelist", **filters)
            elif single:
                back = page.url("workflowrun_change", done[single].handle.id)
            return HttpResponseRedirect(back)

    room = ROOM_FOR_ANSWERS // len(runs)
    fitting = sum(run.status in ACTIONS[action].statuses for run in runs)
    return page.render(
        "confirm",
        f"{wording.label} run {name_of(single)}" if single else f"{wording.label} {len(runs):,} runs",
        tab="Runs",
        trail=[(name_of(single), back)] if single else [],
        wording=wording,
        form=form,
        back=back,
        ids=[run.pk for run in runs],
        runs=rows_of(page, runs[:RUNS_LISTED]),
        unlisted=max(len(runs) - RUNS_LISTED, 0),
        unfit=len(runs) - fitting,
        more=len(chosen) > len(runs),
        answers=[(name_of(run), codec.show(each.answer or "null", room)) for run, each in done.items()],
    )


def _perform_each(
    page: Page, action: str, runs: list[WorkflowRun], form: forms.Form
) -> dict[WorkflowRun, Outcome]:
    """A refusal leaves the other runs' outcomes standing. If all refuse, the form says why."""
    done, refusals = {}, []
    for run in runs:
        try:
            if run.status not in ACTIONS[action].statuses:
                raise Refused(f"The run is {run.status}, so there is nothing to {action}.")
            handle: Handle[object] = Handle(run.pk, page.database, run.key)
            done[run] = perform(action, handle, who=page.request.user, via=VIA, **form.cleaned_data)
        except DurableFlowsError as error:
            refusals.append((run, error))
    if not done:
        for refusal in list({str(error): error for _, error in refusals}.values())[:REFUSALS_LISTED]:
            refuse(form, refusal)
    elif refusals:
        for run, refusal in refusals[:REFUSALS_LISTED]:
            tell(page, f"Left out {name_of(run)}: {refusal}", messages.WARNING)
        if len(refusals) > REFUSALS_LISTED:
            tell(page, f"Left out {len(refusals) - REFUSALS_LISTED:,} more.", messages.WARNING)
    return done
