"""Views that use runs, for real web servers to serve."""

from django.http import JsonResponse
from django.urls import path

from durableflows import aget_handle, get_handle
from tests.app.models import Account
from tests.deployments.workflows import tour


def start(request, key):
    Account.objects.create(name=key)
    handle = tour.using(key=key).start(key)
    get_handle(key).signal("number", 3)
    if "fail" in request.GET:
        raise RuntimeError("The view failed after starting its run.")
    return JsonResponse(handle.status(), safe=False)


def result(request, key):
    return JsonResponse(get_handle(key).result(timeout=30), safe=False)


async def astart(request, key):
    handle = await tour.using(key=key).astart(key)
    return JsonResponse(await handle.aresult(timeout=30), safe=False)


async def asignal(request, key):
    handle = await aget_handle(key)
    await handle.asignal("number", 3)
    return JsonResponse(await handle.astatus(), safe=False)


urlpatterns = [path(f"{view.__name__}/<key>", view) for view in (start, result, astart, asignal)]
