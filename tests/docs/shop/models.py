"""The models that the manual's examples import as `shop.models`."""

from django.db import models


class Customer(models.Model):
    email = models.EmailField()


class Product(models.Model):
    name = models.TextField()
    stock = models.IntegerField(default=0)


class Order(models.Model):
    customer = models.ForeignKey(Customer, models.CASCADE, null=True)
    product = models.ForeignKey(Product, models.CASCADE, null=True)
    quantity = models.IntegerField(default=1)
    total = models.DecimalField(max_digits=10, decimal_places=2, default=0)
    status = models.TextField(default="new")
