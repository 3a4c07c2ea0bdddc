"""What the actions ask for. The values are checked by the operations that take them."""

from typing import Any

from django import forms

from durableflows.operations import actions


def _json_field(help_text: str) -> forms.CharField:
    box = forms.Textarea({"rows": 5, "spellcheck": "false"})
    return forms.CharField(required=False, widget=box, help_text=help_text)


def _key_field() -> forms.CharField:
    return forms.CharField(
        required=False, empty_value=None, help_text="Optional: a name to find the new run by."
    )


def _time_field() -> forms.DateTimeField:
    return forms.DateTimeField(widget=forms.DateTimeInput({"type": "datetime-local"}))


class StartForm(forms.Form):
    workflow = forms.ChoiceField()
    arguments = _json_field(
        'JSON: an object of named arguments, as in {"order": 7}, or an array. A model is given by its primary key.'
    )
    key = _key_field()
    queue = forms.CharField(
        required=False, empty_value=None, help_text="Optional: instead of the workflow's own."
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        known = [
            (name, f"{name}({', '.join(each.signature.parameters)})")
            for name, each in actions.startable().items()
        ]
        self.fields["workflow"] = forms.ChoiceField(choices=[("", "Choose a workflow"), *known])


class SignalForm(forms.Form):
    name = forms.CharField(label="Signal")
    payload = _json_field('Optional JSON, as in {"by": "finance"}, "some text" or true.')


class QueryForm(forms.Form):
    name = forms.CharField(label="Query", help_text="The name that the workflow gave to on_query().")
    arguments = _json_field("Optional: a JSON array.")


class ReasonForm(forms.Form):
    reason = forms.CharField(
        required=False, max_length=500, help_text="Optional. It is shown on the run's page."
    )


class ForkForm(forms.Form):
    from_step = forms.CharField(
        help_text="The first step to run again: its name, or its position in the history."
    )
    key = _key_field()


class BackfillForm(forms.Form):
    start = _time_field()
    end = _time_field()
