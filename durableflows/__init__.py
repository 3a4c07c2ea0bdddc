"""Durable workflows for Django, on the project's own PostgreSQL."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from durableflows.public import *  # noqa: F403
else:
    # Django imports this package before models can be loaded, so its names load on first use.
    def __getattr__(name: str) -> Any:
        from importlib.util import find_spec

        if name == "__all__" or not (name.startswith("_") or find_spec(f"{__name__}.{name}")):
            public = import_module("durableflows.public")
            if name == "__all__" or name in public.__all__:
                return getattr(public, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
