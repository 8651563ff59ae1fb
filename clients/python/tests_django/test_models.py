"""The hook on a model."""

import pytest
from django.db import connection, transaction
from django.db.models import F
from django.test.utils import CaptureQueriesContext
from django.utils.functional import SimpleLazyObject
from store.models import Note, Offer, Product

from cacheguard.django import NoSuchRowError, cached, invalidates


def fill(cache, *keys, tags=()):
    for key in keys:
        cache.get_or_set(key, lambda: "old")
    for tag in tags:
        cache.get_or_set(f"with:{tag}", "old", tags=[tag])
    cache._shared.guard.drain()
    return [*keys, *(f"with:{tag}" for tag in tags)]


def test_a_row_is_refused_in_a_key_since_two_may_have_one_text():
    key = cached("similar:{product}")(lambda product: None).key
    for row in Product(pk=7), SimpleLazyObject(lambda: Product(pk=7)):
        with pytest.raises(TypeError, match=r"name a field, as in \{product\.id\}"):
            key(row)


@pytest.mark.parametrize("model", [Product, Offer])
def test_a_save_invalidates_the_names_that_the_row_had_and_has(cache, model):
    product = model.objects.create(pk=7, slug="teapot", shelf=1)
    # The instance is out of date, so only the database knows the shelf that the row leaves.
    Product.objects.update(shelf=2)
    keys = "product:7", "product:8", "slug:teapot", "slug:kettle"
    filled = fill(cache, *keys, tags=["product:7", "shelf:2", "shelf:3", "shelf:4"])
    product.slug, product.shelf = "kettle", 3
    product.save()
    assert list(cache.get_many(filled)) == ["product:8", "with:shelf:4"]
    assert not [name for name in vars(product) if "cacheguard" in name]


def test_the_hook_and_the_decorator_spell_a_key_alike(cache):
    product = Product.objects.create(slug="a:b", price=10)
    price = cached("slug:{slug}")(lambda slug: Product.objects.get(slug=slug).price)
    assert price("a:b") == 10
    product.price = 20
    product.save()
    assert price("a:b") == 20


def test_a_name_that_the_database_computes_is_invalidated(cache):
    product = Product.objects.create(shelf=1)
    filled = fill(cache, tags=["shelf:1", "shelf:2", "shelf:3"])
    product.shelf = F("shelf") + 1
    product.save()
    assert list(cache.get_many(filled)) == ["with:shelf:3"]


def test_a_delete_invalidates_the_row_and_those_that_go_with_it(cache):
    Note.objects.create(pk=3, product=Product.objects.create(pk=7))
    filled = fill(cache, "product:7", "note:3", "note:4", tags=["shelf:1"])
    Product.objects.only("pk").delete()
    assert list(cache.get_many(filled)) == ["note:4"]


def test_names_made_of_the_primary_key_cost_no_query(cache):
    note = Note.objects.create(product=Product.objects.create())
    with CaptureQueriesContext(connection) as queries:
        note.save()
    assert len(queries) == 1


def test_a_new_row_is_admitted_before_and_after_its_commit(cache, server):
    server.call("CG.POLICY", "SET", ":1:product:", "ALLOW", "ids")
    build = server.call("CG.BF.BEGIN", "ids", "BITMAP")
    server.call("CG.BF.ADD", "ids", 1)
    server.call("CG.BF.COMMIT", "ids", build)
    with pytest.raises(NoSuchRowError):
        cache.get_or_set("product:7", pytest.fail)
    with transaction.atomic():
        Product.objects.create(pk=7)
        assert server.call("CG.BF.EXISTS", "ids", 7)
        before = server.calls("cg.admit")
    assert server.calls("cg.admit") == before + 2
    assert cache.get_or_set("product:7", lambda: "found") == "found"

    cache.admit("product:8")
    assert cache.get_or_set("product:8", lambda: "found") == "found"


def test_the_hook_says_what_is_wrong():
    with pytest.raises(ValueError, match="'colour', which Product does not have"):
        invalidates("product:{colour}")(Product)
    with pytest.raises(TypeError, match="give templates"):
        invalidates(Product)
    with pytest.raises(TypeError, match="list of tags"):
        invalidates(tags="catalogue")
    with pytest.raises(TypeError, match="decorates a model"):
        invalidates("k")(dict)
