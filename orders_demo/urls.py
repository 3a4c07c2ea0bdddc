from django.contrib import admin
from django.urls import path

from orders_demo.shop.views import storefront

urlpatterns = [
    path("", storefront, name="storefront"),
    path("admin/", admin.site.urls),
]
