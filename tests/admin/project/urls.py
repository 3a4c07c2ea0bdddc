from django.contrib import admin
from django.urls import path

from durableflows.admin import WorkflowRunsMixin, register
from tests.admin.project.models import Parcel

site = admin.AdminSite("office")
register(site)


@admin.register(Parcel, site=site)
class ParcelAdmin(WorkflowRunsMixin, admin.ModelAdmin):
    change_form_template = "parcel.html"


urlpatterns = [path("office/", site.urls), path("admin/", admin.site.urls)]
