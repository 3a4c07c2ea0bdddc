"""The REST API. It needs the `api` extra: `path("api/workflows/", include("durableflows.api.urls"))`."""
