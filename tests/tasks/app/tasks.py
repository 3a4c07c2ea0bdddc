from durableflows.contrib.tasks_api import base
from tests.app.models import Row
from tests.support.probes import gate

task = base.task


@task
def echo(*args, **kwargs):
    return args, kwargs


@task(queue_name="default", priority=1)
def write(name):
    Row.objects.create(run=name)


@task
async def count_rows():
    return await Row.objects.acount()


@task
def fail(how):
    if how == "result":
        return object()
    raise ValueError("no good")


@task(takes_context=True)
def introspect(context, number):
    result = context.task_result
    return [context.attempt, result.id, result.status, result.args, result.task.priority]


@task
def hold():
    gate("held")
    return "let go"
