from django.urls import path

from durableflows.api import views
from durableflows.api.requests import BODIES
from durableflows.api.schema import SchemaView

app_name = "durableflows"

urlpatterns = [
    path("runs/", views.RunsView.as_view(), name="runs"),
    path("runs/<str:run>/", views.RunView.as_view(), name="run"),
    path("runs/<str:run>/history/", views.HistoryView.as_view(), name="history"),
    path("runs/<str:run>/result/", views.ResultView.as_view(), name="result"),
    path("runs/<str:run>/export/", views.ExportView.as_view(), name="export"),
    *(path(f"runs/<str:run>/{action}/", views.action_view(action), name=action) for action in BODIES),
    path("workflows/", views.WorkflowsView.as_view(), name="workflows"),
    path("status/", views.StatusView.as_view(), name="status"),
    path("schema/", SchemaView.as_view(), name="schema"),
]
