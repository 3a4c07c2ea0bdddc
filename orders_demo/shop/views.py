from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from orders_demo.providers.carrier import UNSERVED_PLACE
from orders_demo.shop.models import APPROVAL_THRESHOLD, Order, Product
from orders_demo.shop.services import place_order


class OrderForm(forms.ModelForm):
    email = forms.EmailField(initial="customer@example.com", max_length=254)

    class Meta:
        model = Order
        fields = ["product", "quantity", "card", "address"]
        help_texts = {
            "quantity": f"A total of {APPROVAL_THRESHOLD} or more waits for approval in the admin.",
            "address": f"Nothing can be delivered to {UNSERVED_PLACE}.",
        }


def storefront(request: HttpRequest) -> HttpResponse:
    form = OrderForm(request.POST if request.method == "POST" else None, initial={"address": "1 Main Street"})
    if form.is_valid():
        place_order(**form.cleaned_data)
        return redirect("storefront")
    context = {
        "form": form,
        "products": Product.objects.order_by("name"),
        "orders": Order.objects.select_related("product").order_by("-pk")[:20],
    }
    return render(request, "shop/storefront.html", context)
