import logging

from durableflows import logger, step, workflow
from tests.operations.flows import pay

library = logging.getLogger("some.library")


@step(name="logs.chatty")
def chatty():
    library.warning("in a step", extra={"run_id": "its own"})


@workflow(name="logs.talk")
def talk():
    logger.warning("in the workflow")
    chatty()
    chatty.using(queue="elsewhere")()


def test_any_logger_gets_the_ids_with_no_configuration(flows, caplog):
    caplog.set_level(logging.INFO)
    handle = talk.using(key="k").start()
    flows.drain()
    library.warning("outside")
    formatter = logging.Formatter(
        "%(workflow_name)s|%(workflow_run_id)s|%(workflow_run_key)s|%(workflow_step)s|%(workflow_attempt)s|%(message)s"
    )
    lines = [formatter.format(record) for record in caplog.records]
    assert lines[0] == f"logs.talk|{handle.id}|k|||in the workflow"
    assert lines.count(f"logs.talk|{handle.id}|k|logs.chatty|1|in a step") == 2
    assert lines[-2].startswith(f"logs.talk|{handle.id}|")  # the engine's own line about the ending
    assert lines[-1] == "|||||outside"


def test_a_failing_step_logs_its_name_and_no_argument(flows, outage, caplog):
    caplog.set_level(logging.DEBUG)
    pay.start(1, "1111-hush")
    flows.advance(60)
    assert "ops.charge" in {record.workflow_step for record in caplog.records}
    assert "hush" not in caplog.text
