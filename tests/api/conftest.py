import json

import pytest

from tests.operations.conftest import outage  # noqa: F401


class Api:
    def __init__(self, client):
        self.client = client

    def get(self, path, **query):
        return self.client.get(f"/api/workflows/{path}", query)

    def post(self, path, body="", **headers):
        content = body if isinstance(body, str | bytes) else json.dumps(body)
        return self.client.post(f"/api/workflows/{path}", content, "application/json", headers=headers)


@pytest.fixture
def api(admin_client):
    return Api(admin_client)
