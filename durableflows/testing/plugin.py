"""The pytest plugin. It touches Django only once a test asks for `flows`."""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from durableflows.testing.flows import Flows

_FLOWS = pytest.StashKey["Flows"]()


@pytest.fixture
def flows(request: pytest.FixtureRequest, db: None) -> Iterator["Flows"]:
    """Runs workflows in the test's thread, on a clock that the test moves. Needs pytest-django."""
    from durableflows.testing.flows import Flows

    with Flows() as entered:
        request.node.stash[_FLOWS] = entered
        yield entered
        del request.node.stash[_FLOWS]


@pytest.hookimpl(hookwrapper=True)  # the older form, since this loads under whatever pytest a project has
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.failed and _FLOWS in item.stash and (histories := item.stash[_FLOWS].histories()):
        report.sections.append(("Workflow histories", histories))
