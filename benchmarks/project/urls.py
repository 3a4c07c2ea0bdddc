from django.contrib import admin
from django.urls import include, path

from durableflows.contrib.metrics import MetricsView

urlpatterns = [
    path("admin/", admin.site.urls),
    path("api/", include("durableflows.api.urls")),
    path("metrics", MetricsView.as_view()),
]
