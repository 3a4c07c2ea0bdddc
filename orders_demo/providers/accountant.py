"""A bookkeeping service that learns of sales through the shop's signed webhook."""

from decimal import Decimal

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST
from standardwebhooks import Webhook, WebhookVerificationError

from orders_demo.providers import simulator

NAME = "accountant"


@csrf_exempt
@require_POST
def receive(request: HttpRequest) -> HttpResponse:
    try:
        sale = Webhook(settings.WEBHOOK_SECRET).verify(request.body, dict(request.headers))["data"]
    except (WebhookVerificationError, ValueError):
        return HttpResponse("The signature does not match.", status=401)
    try:  # a message can come twice, and keeps its id
        simulator.perform(NAME, sale["order"], request.headers["webhook-id"], Decimal(sale["total"]))
    except simulator.ProviderUnavailable:
        return HttpResponse(status=503, headers={"Retry-After": "1"})
    return HttpResponse(status=204)
