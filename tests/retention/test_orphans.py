from durableflows import sleep, workflow
from durableflows.models import WorkflowRun
from durableflows.store.pruning import prune


@workflow
def lingering():
    sleep(60)


@workflow
def leaves_a_child():
    lingering.using(detached=True).start()


def test_the_detached_child_of_a_deleted_run_is_pruned_as_a_run_of_its_own(flows):
    parent = leaves_a_child.start()
    flows.drain()
    parent.delete()
    assert prune("default", 1).runs == 0
    flows.advance(120)
    assert WorkflowRun.objects.get().status == "succeeded"
    assert (prune("default", 1).runs, WorkflowRun.objects.count()) == (1, 0)
