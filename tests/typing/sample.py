"""Read by mypy, never run. A line that ends in `# error: code` must get that error, and no other line any."""

from typing import assert_type

from durableflows import (
    Handle,
    Retry,
    Saga,
    WorkflowSignal,
    atomic_step,
    first,
    gather,
    step,
    testing,
    wait_for_signal,
    workflow,
)

approve = WorkflowSignal("approve", bool)


@step
def plain(amount: int) -> str:
    return ""


@step(retry=Retry(attempts=2))
async def fetched(url: str) -> bytes:
    return b""


@atomic_step(lock=False)
def reserve(count: int, *, note: str = "") -> int:
    return 0


@workflow(queue="orders")
def order(number: int, express: bool = False) -> list[str]:
    assert_type(plain(1), str)
    assert_type(fetched("url"), bytes)
    assert_type(reserve.using(timeout=3)(1, note=""), int)
    assert_type(plain.map([1, 2]), list[str])
    assert_type(gather([plain.start(1)]), list[str])
    assert_type(first([plain.start(1)]), Handle[str])
    assert_type(wait_for_signal(approve), bool)
    plain("1")  # error: arg-type
    fetched(1)  # error: arg-type
    reserve(1, remark="")  # error: call-arg
    plain.using(retry=3)  # error: arg-type
    with Saga() as saga:
        saga.on_failure(reserve, 1)
        saga.on_failure(reserve, "1")  # error: arg-type
    return []


@workflow
def bare(name: str) -> int:
    assert_type(order(1), list[str])
    return 0


@step(retries=2)  # error: call-overload, untyped-decorator
def misspelt_option() -> None: ...


def view() -> None:
    assert_type(order.start(1, express=True).result(), list[str])
    assert_type(bare.using(key="k").start("name").result(timeout=5), int)
    order.start("1")  # error: arg-type
    order.start()  # error: call-arg
    bare.using(key="k").start(1)  # error: arg-type
    plain.start(None)  # error: arg-type
    order.using(kee="k")  # error: call-arg
    order.start(1).result().upper()  # error: attr-defined


async def async_view() -> None:
    handle = await order.astart(1)
    assert_type(await handle.aresult(), list[str])
    await order.astart("1")  # error: arg-type


def in_a_test(flows: testing.Flows) -> None:
    assert_type(flows.run(order, 1), list[str])
    assert_type(flows.run(plain, 1), str)
    flows.run(order, "1")  # error: arg-type
