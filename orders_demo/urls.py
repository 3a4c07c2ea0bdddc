from django.contrib import admin
from django.urls import include, path

from orders_demo.providers import accountant
from orders_demo.shop import api
from orders_demo.shop.views import storefront

urlpatterns = [
    path("", storefront, name="storefront"),
    path("admin/", admin.site.urls),
    path("api/orders/", api.Orders.as_view()),
    path("api/orders/<int:pk>/", api.OrderDetail.as_view()),
    path("api/orders/<int:pk>/approval/", api.Approval.as_view()),
    path("api/workflows/", include("durableflows.api.urls")),
    path("accountant/", accountant.receive),
]
