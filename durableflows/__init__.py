"""Durable workflows for Django, on the project's own PostgreSQL."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from durableflows.public import *  # noqa: F403
else:
    # Django imports this package before models can be loaded, so its names load on first use.
    def __getattr__(name: str) -> Any:
        if name == "__all__" or (
            name.isidentifier() and name[0] != "_" and not find_spec(f"{__name__}.{name}")
        ):
            public = import_module("durableflows.public")
            globals().update({each: getattr(public, each) for each in public.__all__}, __all__=public.__all__)
            if name in globals():
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
