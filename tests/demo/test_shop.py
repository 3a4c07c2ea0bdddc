from datetime import UTC, datetime

import pytest
from django.contrib.auth.models import Permission
from django.db import transaction

from durableflows import RunStatus, get_handle
from durableflows.models import WorkflowRun
from orders_demo.shop import services
from orders_demo.shop.models import Order, Product, Subscription

pytestmark = pytest.mark.urls("orders_demo.urls")


def order_form(product, **changes):
    fields = {"email": "A@example.com", "quantity": 2, "card": "good", "address": "1 Main Street"}
    return {"product": product.pk, **fields, **changes}


def test_the_storefront_places_an_order_with_its_run(client, catalogue):
    page = client.post("/", order_form(catalogue["Mug"]), follow=True)
    order = Order.objects.get()
    assert (order.total, order.customer.email) == (25, "a@example.com")
    assert get_handle(order.key).status() == RunStatus.QUEUED
    assert order.key in page.text


@pytest.mark.parametrize("bad", [{"quantity": 0}, {"quantity": 10**12}, {"email": "x"}, {"address": "a\0"}])
def test_a_bad_order_names_its_field(client, catalogue, bad):
    page = client.post("/", order_form(catalogue["Mug"], **bad))
    assert page.context["form"].errors.keys() == bad.keys()
    assert not Order.objects.exists()


def test_the_trigger_starts_one_restock_in_the_transaction_that_lowered_the_stock(catalogue):
    mug, before = catalogue["Mug"], WorkflowRun.objects.count()
    with transaction.atomic():
        mug.move_stock(-10)
        transaction.set_rollback(True)
    mug.move_stock(-1)
    assert WorkflowRun.objects.count() == before
    mug.move_stock(-10)
    mug.move_stock(-10)
    assert WorkflowRun.objects.count() == before + 1


def test_a_subscription_keeps_its_day_of_the_month():
    subscription = Subscription(started_at=datetime(2023, 12, 31, tzinfo=UTC))
    days = [f"{subscription.end_of_month(month):%F}" for month in (1, 2, 3, 14)]
    assert days == ["2024-01-31", "2024-02-29", "2024-03-31", "2025-02-28"]


@pytest.mark.parametrize(
    ("permission", "status", "answer"),
    [
        ("change_order", Order.Status.AWAITING_APPROVAL, ["Sent the decision to {}."]),
        ("change_order", Order.Status.SHIPPED, ["{} is not awaiting approval."]),
        ("view_order", Order.Status.AWAITING_APPROVAL, []),
    ],
)
def test_approving_in_the_admin(client, django_user_model, catalogue, permission, status, answer):
    user = django_user_model.objects.create(username="manager", is_staff=True)
    user.user_permissions.add(Permission.objects.get(codename=permission, content_type__app_label="shop"))
    client.force_login(user)
    order = services.place_order("a@example.com", catalogue["Espresso machine"], 1, "1 Main Street")
    Order.objects.update(status=status)
    page = client.post("/admin/shop/order/", {"action": "approve", "_selected_action": order.pk}, follow=True)
    assert [str(message) for message in page.context["messages"]] == [text.format(order) for text in answer]


def test_the_admin_shows_an_order_and_edits_a_product(admin_client, catalogue):
    mug = catalogue["Mug"]
    order = services.place_order("a@example.com", mug, 1, "<b>Main Street</b>")
    assert "&lt;b&gt;Main Street" in admin_client.get(f"/admin/shop/order/{order.pk}/change/").text
    edit = {"name": "Mug", "price": "14.00", "reorder_level": 95, "full_stock": 100}
    admin_client.post(f"/admin/shop/product/{mug.pk}/change/", edit)
    assert Product.objects.values_list("price", "stock").get(pk=mug.pk) == (14, 100)
