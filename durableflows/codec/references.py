"""What workflow code holds in place of a model instance."""

from typing import Any, NoReturn

from django.db.models import Model

from durableflows.exceptions import UsageError


class ModelReference:
    """A row's model and primary key. Its fields may change between replays, so only steps read them."""

    # Underscored, so that a field called `model` is refused like any other.
    __slots__ = ("_model", "pk")
    _model: type[Model]
    pk: Any

    def __init__(self, model: type[Model], pk: Any) -> None:
        object.__setattr__(self, "_model", model)
        object.__setattr__(self, "pk", pk)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance(order, Order)` takes the same branch in a workflow as anywhere else."""
        return self._model

    @property
    def _meta(self) -> Any:
        return self._model._meta

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        field = self._meta.pk
        for index, part in enumerate(getattr(field, "fields", ())):
            if name == part.attname:
                return self.pk[index]
        while name != field.attname:
            if not (field.remote_field and field.remote_field.parent_link):
                self._refuse("read", name)
            field = field.target_field
        return self.pk

    def __setattr__(self, name: str, value: object) -> None:
        self._refuse("set", name)

    def __delattr__(self, name: str) -> None:
        self._refuse("delete", name)

    def _refuse(self, verb: str, name: str) -> NoReturn:
        raise UsageError(
            f"Cannot {verb} .{name} of {self!r} here: this is a reference that has only .pk, because the "
            f"row may change between replays. Pass it to a step and {verb} it in the step."
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Model):
            return NotImplemented
        return bool(self._meta.concrete_model is other._meta.concrete_model and self.pk == other.pk)

    def __hash__(self) -> int:
        return hash(self.pk)

    def __repr__(self) -> str:
        return f"<{self._meta.label} {self.pk}>"

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _rebuild, (self._model, self.pk)


def _rebuild(model: type[Model], pk: Any) -> ModelReference:
    return ModelReference(model, pk)


def clean_pk(model: type[Model], pk: Any) -> Any:
    """The key as the database would return it: a row created with pk="7" is the row 7."""
    field: Any = model._meta.pk
    if parts := getattr(field, "fields", None):
        return tuple(part.to_python(value) for part, value in zip(parts, pk, strict=True))
    return field.to_python(pk)
