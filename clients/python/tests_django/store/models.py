from django.db import models

from cacheguard.django import invalidates


@invalidates("product:{pk}", "slug:{slug}", tags=["product:{pk}", "shelf:{shelf}"])
class Product(models.Model):
    slug = models.CharField(max_length=50, default="teapot")
    shelf = models.IntegerField(default=1)
    price = models.IntegerField(default=10)


class Offer(Product):
    class Meta:
        proxy = True


@invalidates("note:{pk}")
class Note(models.Model):
    product = models.ForeignKey(Product, models.CASCADE)
