"""Whole requests under ATOMIC_REQUESTS, with sessions in the cache."""

import pytest
from django.core.cache import cache as own
from django.db import connections
from django.http import HttpResponse
from django.test import Client, override_settings
from django.urls import path
from store.models import Product


def price():
    return own.get_or_set("product:7", lambda: Product.objects.get(pk=7).price)


def change(request, to):
    Product(pk=7, price=to).save()
    request.session["changes"] = request.session.get("changes", 0) + 1
    request.session.cycle_key()
    assert price() == to
    if not to:
        raise ValueError("nothing is free")
    return HttpResponse(str(request.session["changes"]))


urlpatterns = [path("<int:to>", change)]


@pytest.mark.parametrize("sessions", ["cache", "cached_db"])
def test_a_request_that_fails_leaves_values_and_sessions_as_they_were(cache, monkeypatch, sessions):
    monkeypatch.setitem(connections["default"].settings_dict, "ATOMIC_REQUESTS", True)
    with override_settings(
        ROOT_URLCONF=__name__,
        MIDDLEWARE=["django.contrib.sessions.middleware.SessionMiddleware"],
        SESSION_ENGINE=f"django.contrib.sessions.backends.{sessions}",
    ):
        browser = Client()
        assert (browser.get("/10").content, price()) == (b"1", 10)
        with pytest.raises(ValueError, match="free"):
            browser.get("/0")
        assert price() == 10
        assert (browser.get("/20").content, price()) == (b"2", 20)
