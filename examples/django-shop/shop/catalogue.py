"""All the shop's caching. It uses only calls that every Django backend has."""

import hashlib

from django.core.cache import cache
from django.db import transaction
from django.shortcuts import get_object_or_404

from .models import Category, Product, Review

HOUR = 3600


def product(id: int) -> Product:
    return cache.get_or_set(f"product:{id}", lambda: get_object_or_404(Product, id=id), HOUR)


def reviews(id: int) -> list[Review]:
    return cache.get_or_set(f"reviews:{id}", lambda: list(Review.objects.filter(product=id)), HOUR)


def categories() -> list[Category]:
    return cache.get_or_set("categories", lambda: list(Category.objects.order_by("name")), HOUR)


def search(text: str) -> list[Product]:
    """Only the ids are cached, so a price is in one key and a change has one key to delete."""
    matches = Product.objects.filter(name__icontains=text).order_by("id")
    key = f"search:{hashlib.sha256(text.encode()).hexdigest()}"
    ids = cache.get_or_set(key, lambda: list(matches.values_list("id", flat=True)[:10]), 60)
    return [product(id) for id in ids]


@transaction.atomic
def change_price(id: int, price: int) -> bool:
    """Tells whether there is such a product."""
    transaction.on_commit(lambda: cache.delete(f"product:{id}"))
    return Product.objects.filter(id=id).update(price=price) == 1
