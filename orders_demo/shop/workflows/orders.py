"""An order, from the warehouse to the customer's inbox."""

from datetime import timedelta
from typing import Any

from durableflows import Saga, condition, on_query, on_signal, workflow
from orders_demo.shop.models import Order
from orders_demo.shop.workflows import order_steps as steps

APPROVAL_TIME = timedelta(hours=24)


@workflow(queue="orders")
def process_order(order: Order) -> dict[str, str]:
    stage = "reserving stock"
    on_query("status", lambda: stage)

    try:
        with Saga() as saga:  # on a failure or a cancel: undo, last first
            saga.on_failure(steps.close_unfilled, order)
            needs_approval = steps.reserve_stock(order)
            saga.on_failure(steps.release_stock, order)

            if needs_approval:
                stage = "awaiting approval"
                decision = wait_for_decision(order)
                if decision != Order.Decision.APPROVED:
                    stage = decision
                    saga.compensate()
                    return {"status": decision}

            stage = "charging"
            saga.on_failure(steps.void_charge, order)  # first: a charge whose answer is lost may have landed
            receipt = steps.charge_card(order)
            steps.record_payment(order, receipt)
            discount = steps.apply_discount(order)
            saga.on_failure(steps.revoke_discount, order, discount)

            stage = "shipping"
            saga.on_failure(steps.recall_parcel, order)
            tracking = steps.book_parcel(order)
            steps.record_shipment(order, tracking)
    except Exception:
        stage = f"stopped while {stage}"
        raise

    stage = "shipped"
    steps.send_confirmation(order, tracking)  # outside the saga: a lost e-mail recalls no parcel
    return {"status": stage, "payment": receipt, "tracking": tracking}


def wait_for_decision(order: Order) -> str:
    """The first `approve` or `reject` signal decides. Its payload may say who sent it: {"by": "name"}."""
    decisions: list[tuple[str, Any]] = []
    on_signal("approve", lambda payload: decisions.append((Order.Decision.APPROVED.value, payload)))
    on_signal("reject", lambda payload: decisions.append((Order.Decision.REJECTED.value, payload)))
    in_time = condition(lambda: bool(decisions), timeout=APPROVAL_TIME)
    decision, payload = decisions[0] if in_time else (Order.Decision.EXPIRED.value, None)
    steps.record_decision(order, decision, str(payload.get("by", "")) if isinstance(payload, dict) else "")
    return decision
