"""Code that uses the decorator, the hook and tags, on a backend that is not ours."""

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.core.cache import cache
from django.db import transaction
from django.test import override_settings
from store.models import Product

from cacheguard.django import cached

FOR_TESTS = "cacheguard.django.LocMemCache"
STOCK = "django.core.cache.backends.{}"
BACKENDS = [FOR_TESTS, STOCK.format("locmem.LocMemCache"), STOCK.format("redis.RedisCache")]


@pytest.fixture(autouse=True, params=BACKENDS)
def backend(request, server):
    with override_settings(CACHES={"default": {"BACKEND": request.param, "LOCATION": server.url}}):
        cache.clear()
        yield


@cached("product:{pk}")
def price(pk):
    return Product.objects.get(pk=pk).price


@cached("total:{shelf}", tags=["shelf:{shelf}"])
def total(shelf):
    return sum(product.price for product in Product.objects.filter(shelf=shelf))


def test_the_decorator_caches_and_the_hook_deletes():
    product = Product.objects.create(pk=7, price=10)
    assert price(7) == 10
    Product.objects.update(price=15)
    assert price(7) == 10
    product.price = 20
    product.save()
    assert price(7) == 20


def test_nothing_that_a_tag_would_invalidate_is_kept():
    @cached("label")
    async def label():
        return f"{await sync_to_async(total)(1)} EUR"

    assert (total(1), async_to_sync(label)()) == (0, "0 EUR")
    Product.objects.create(price=10)
    assert (total(1), async_to_sync(label)()) == (10, "10 EUR")


def test_a_rollback_leaves_no_trace_and_a_commit_no_old_value(elsewhere):
    product = Product.objects.create(pk=7, price=10)
    product.price = 20
    assert price(7) == 10
    with transaction.atomic():
        product.save()
        assert price(7) == 20
        transaction.set_rollback(True)
    assert price(7) == 10
    with transaction.atomic():
        product.save()
        assert elsewhere(lambda: price(7)) == 10
    assert price(7) == 20


@pytest.mark.parametrize("backend", [FOR_TESTS], indirect=True)
def test_the_backend_for_tests_takes_our_calls():
    assert cache.get_or_set("tagged", lambda: "old", tags=["t"]) == "old"
    assert [async_to_sync(cache.aget_or_set)(key, "old") for key in "abc"] == ["old"] * 3
    async_to_sync(cache.ainvalidate)("a", tags=["t"], hold=1)
    async_to_sync(cache.aadmit)("b")
    assert cache.get_many(["tagged", *"abc"]) == {"c": "old"}
    with pytest.raises(TypeError):
        cache.invalidate(tags="t")
