from uuid import uuid4

from django.contrib.auth.models import AbstractBaseUser
from django.db import models


class Person(AbstractBaseUser):
    id = models.UUIDField(primary_key=True, default=uuid4)
    email = models.EmailField(unique=True)
    sees_runs = models.BooleanField(default=True)

    USERNAME_FIELD = "email"
    is_staff = True

    def has_perm(self, permission, obj=None):
        return self.sees_runs or not permission.startswith("durableflows.")

    def has_module_perms(self, app_label):
        return True


class Parcel(models.Model):
    code = models.TextField(primary_key=True)
