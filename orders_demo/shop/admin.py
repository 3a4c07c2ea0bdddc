from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest

from durableflows import get_handle
from durableflows.admin import WorkflowRunsMixin
from orders_demo.shop import models, services


class Records(admin.TabularInline):
    """Rows that only workflows write."""

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_change_permission = has_delete_permission = has_add_permission


def _records(*kinds: type) -> list[Any]:
    return [type(f"{kind.__name__}Inline", (Records,), {"model": kind}) for kind in kinds]


class WorkflowOwned(WorkflowRunsMixin, admin.ModelAdmin):
    """Rows that a run is working on: looked at and steered here, but not added, edited or deleted."""

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return [field.name for field in self.opts.fields]

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_delete_permission = has_add_permission


@admin.register(models.Order)
class OrderAdmin(WorkflowOwned):
    list_display = ["key", "customer", "product", "quantity", "total", "status", "placed_at"]
    list_filter = ["status"]
    inlines = _records(models.StockMovement, models.Payment, models.LoyaltyDiscount, models.Shipment)
    actions = ["approve", "reject"]

    @admin.action(description="Approve the selected orders", permissions=["change"])
    def approve(self, request: HttpRequest, orders: QuerySet[models.Order]) -> None:
        self._decide(request, orders, approve=True)

    @admin.action(description="Reject the selected orders", permissions=["change"])
    def reject(self, request: HttpRequest, orders: QuerySet[models.Order]) -> None:
        self._decide(request, orders, approve=False)

    def _decide(self, request: HttpRequest, orders: QuerySet[models.Order], *, approve: bool) -> None:
        for order in orders:
            try:
                services.decide(order, approve=approve, by=request.user.get_username())
            except services.NotAwaitingApproval as refusal:
                self.message_user(request, str(refusal), messages.WARNING)
            else:
                self.message_user(request, f"Sent the decision to {order}.")


@admin.register(models.Subscription)
class SubscriptionAdmin(WorkflowOwned):
    list_display = ["key", "customer", "price", "started_at", "active"]
    inlines = _records(models.Invoice)
    actions = ["cancel"]

    @admin.action(description="Cancel the selected subscriptions", permissions=["change"])
    def cancel(self, request: HttpRequest, subscriptions: QuerySet[models.Subscription]) -> None:
        for subscription in subscriptions:
            if get_handle(subscription.key).cancel():
                self.message_user(request, f"Cancelling {subscription}.")
            else:
                self.message_user(request, f"{subscription} has already ended.", messages.WARNING)


class KeepsBalances(admin.ModelAdmin):
    """Saves only what was edited: a full save would write back a stock or credit that has since moved."""

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        obj.save(update_fields=form.changed_data if change else None)


admin.site.register(
    models.Product, KeepsBalances, list_display=["name", "price", "stock", "reorder_level", "full_stock"]
)
admin.site.register(models.Customer, KeepsBalances, list_display=["email", "loyalty_percent", "credit"])
