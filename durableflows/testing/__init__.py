"""The real engine, on the test database and in the test's own thread."""

from typing import TYPE_CHECKING, Any

__all__ = ["Flows"]

if TYPE_CHECKING:
    from durableflows.testing.flows import Flows
else:
    # pytest imports this package for its plugin, in projects that may have no Django settings.
    def __getattr__(name: str) -> Any:
        if name == "Flows":
            from durableflows.testing.flows import Flows

            return Flows
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
