"""For a longer fuzz: API_FUZZ_EXAMPLES=500 API_FUZZ_SEED=7 pytest tests/api/test_schema.py --timeout 0"""

import os

import hypothesis
import pytest
import schemathesis
from django.core.handlers.wsgi import WSGIHandler
from django.core.signals import request_finished, request_started
from django.db import close_old_connections
from drf_spectacular.drainage import GENERATOR_STATS
from drf_spectacular.validation import validate_schema
from hypothesis import strategies
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from durableflows.api.urls import urlpatterns
from durableflows.client import polling
from tests.operations.flows import approval, buggy, pay

CHECKS = (not_a_server_error, checks.status_code_conformance, checks.response_schema_conformance)
KNOWN = {
    "run": ["open", "failed", "blocked"],
    "workflow": ["ops.pay", "ops.approval"],
    "name": ["add", "share", "approve"],
}


def test_the_schema_is_valid_and_has_every_endpoint(api):
    schema = api.get("schema/").json()
    validate_schema(schema)
    assert not GENERATOR_STATS
    assert set(schema["paths"]) == {f"/{each.pattern}".replace("<str:run>", "{run}") for each in urlpatterns}
    assert schema["servers"] == [{"url": "/api/workflows"}]
    assert "idempotency-key" in str(schema["paths"]["/runs/"]["post"]["parameters"]).lower()


@pytest.fixture
def schema(api):
    loaded = schemathesis.openapi.from_dict(api.get("schema/").json())
    loaded.config.generation.update(with_security_parameters=False)
    loaded.app = WSGIHandler()
    # As Django's test client does, keeps requests from closing the test's transaction.
    for signal in (request_started, request_finished):
        signal.disconnect(close_old_connections)
    yield loaded
    for signal in (request_started, request_finished):
        signal.connect(close_old_connections)


def test_generated_requests_get_only_documented_answers(api, flows, outage, schema, monkeypatch):
    approval.using(key="open").start().signal("unread", {"a": 1})
    pay.using(key="failed").start(1)
    buggy.using(key="blocked").start()
    flows.advance(60)
    monkeypatch.setattr(polling, "pauses", lambda timeout: iter(()))
    token = "t" * 32
    cookies = {"sessionid": api.client.cookies["sessionid"].value, "csrftoken": token}
    statuses = set()

    for operation in (each.ok() for each in schema.get_all_operations()):

        @hypothesis.seed(int(os.environ.get("API_FUZZ_SEED", 1)))
        @hypothesis.settings(
            max_examples=int(os.environ.get("API_FUZZ_EXAMPLES", 5)),
            deadline=None,
            database=None,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(
            strategies.one_of(
                [operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode]
            ),
            strategies.integers(0, 9),
        )
        def fuzz(case, choice):
            if choice < 9:  # random names would seldom get past the first look-up
                for part in (case.path_parameters, case.body):
                    for name in KNOWN.keys() & (part if isinstance(part, dict) else ()):
                        part[name] = KNOWN[name][choice % len(KNOWN[name])]
                if case.query:
                    case.query.pop("database", None)
            response = case.call(headers={"X-CSRFToken": token}, cookies=cookies)
            statuses.add(response.status_code)
            case.validate_response(response, checks=CHECKS)

        fuzz()
    assert {200, 400} <= statuses
    assert 403 not in statuses
