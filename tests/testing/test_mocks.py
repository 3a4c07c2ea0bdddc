import pytest

from durableflows import RunFailed, UnknownWorkflow, atomic_step, outbox_handler, publish, step, workflow

handled = []


@step
def plain(amount, currency="EUR"):
    return "real"


@atomic_step
def atomic(amount, currency="EUR"):
    return "real"


@step
async def awaited(amount, currency="EUR"):
    return "real"


@step(queue="elsewhere")
def remote(amount, currency="EUR"):
    return "real"


@workflow
def child(amount, currency="EUR"):
    return "real"


made_earlier = awaited.using(timeout=30)


@workflow
def uses(name):
    called = globals()[name]
    return called(5), called.using(queue="other")(6), called.start(7).result()


@step
def calls_plainly():
    return plain(5)


@outbox_handler("kit.*")
def kit_handler(message):
    handled.append(message.payload)


@pytest.mark.parametrize("name", ["plain", "atomic", "awaited", "remote", "child", "made_earlier"])
def test_a_mock_stands_for_every_way_of_calling(flows, name):
    mock = flows.mock(globals()[name], return_value="mocked")
    assert flows.run(uses, name) == ("mocked",) * 3
    assert mock.call_count == 3
    mock.assert_called_with(amount=7)


def test_a_mock_returns_none_unless_told(flows):
    flows.mock(plain.name)
    assert flows.run(plain, 1) is None


def test_side_effects_are_retried_as_the_steps_own(flows):
    mock = flows.mock(plain, side_effect=[ConnectionError, "second"])
    assert flows.run(plain, 1) == "second"
    mock.side_effect = ConnectionError("down")
    with pytest.raises(RunFailed, match="down"):
        flows.run(plain, 1)
    assert mock.call_count == 5


def test_an_async_side_effect_is_awaited(flows):
    async def double(amount):
        return amount * 2

    flows.mock(awaited, side_effect=double)
    assert flows.run(awaited, 4) == 8


def test_a_mock_can_spy(flows):
    spy = flows.mock(plain, wraps=plain.function)
    assert flows.run(plain, 1) == "real"
    spy.assert_called_once_with(1)


def test_a_step_called_by_another_step_is_mocked_too(flows):
    flows.mock(plain, return_value="mocked")
    assert flows.run(calls_plainly) == plain(1) == "mocked"


def test_what_is_no_step_is_refused(flows):
    with pytest.raises(TypeError, match="takes a step"):
        flows.mock(print)
    with pytest.raises(UnknownWorkflow, match="Did you mean"):
        flows.mock(plain.name + "x")


def test_outbox_handlers_run_and_can_be_mocked(flows):
    handled.clear()
    publish("kit.shipped", 1)
    flows.drain()
    mock = flows.mock(kit_handler)
    publish("kit.shipped", 2)
    flows.drain()
    assert (handled, mock.call_args.args[0].payload) == ([1], 2)
