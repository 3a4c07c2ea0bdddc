import json
from datetime import UTC, datetime

import pytest
from standardwebhooks import Webhook

from orders_demo.providers.models import Operation
from orders_demo.shop.models import Order

pytestmark = pytest.mark.urls("orders_demo.urls")


@pytest.fixture(autouse=True)
def steady_providers(settings):
    settings.PROVIDER_FAILURE_RATE = settings.PROVIDER_LATENCY = 0


def post(client, path, **body):
    return client.post(path, body, content_type="application/json")


def test_an_order_is_placed_and_approved(flows, admin_client, catalogue):
    details = {
        "email": "a@example.com",
        "product": catalogue["Espresso machine"].pk,
        "address": "1 Main Street",
    }
    path = f"/api/orders/{post(admin_client, '/api/orders/', **details).json()['id']}/"
    flows.drain()
    assert admin_client.get(path).json()["stage"] == "awaiting approval"
    assert (
        "shop.process_order" in admin_client.get(f"/admin/shop/order/{Order.objects.get().pk}/change/").text
    )

    assert post(admin_client, f"{path}approval/", approve="maybe").json().keys() == {"approve"}
    assert post(admin_client, f"{path}approval/", approve=True).status_code == 202
    flows.drain()
    assert (admin_client.get(path).json()["status"], Order.objects.get().decided_by) == ("shipped", "admin")
    assert post(admin_client, f"{path}approval/", approve=False).status_code == 409


@pytest.mark.parametrize("path", ["/api/orders/", "/api/orders/1/", "/api/orders/1/approval/"])
def test_the_endpoints_need_a_permission(client, django_user_model, path):
    assert client.post(path).status_code == 403
    client.force_login(django_user_model.objects.create(username="plain"))
    assert client.post(path).status_code == 403


def test_the_accountant_books_a_signed_sale_once(db, client, settings):
    body, now = json.dumps({"data": {"order": "order-7", "total": "12.50"}}), datetime.now(UTC)
    headers = {"webhook-id": "m1", "webhook-timestamp": str(int(now.timestamp()))}
    signed = Webhook(settings.WEBHOOK_SECRET).sign("m1", now, body)

    def deliver(signature):
        sent = headers | {"webhook-signature": signature}
        return client.post("/accountant/", body, content_type="application/json", headers=sent).status_code

    assert [deliver(each) for each in ("v1,AAAA", "nonsense", signed, signed)] == [401, 401, 204, 204]
    assert [(str(sale.amount), sale.requests) for sale in Operation.objects.all()] == [("12.50", 2)]
