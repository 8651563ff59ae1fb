from django import forms
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_POST

from . import catalogue


class SearchForm(forms.Form):
    q = forms.CharField(required=False, max_length=100)


class PriceForm(forms.Form):
    price = forms.IntegerField(min_value=0, max_value=1_000_000)


def search(request: HttpRequest) -> HttpResponse:
    form = SearchForm(request.GET)
    if not form.is_valid():
        return HttpResponse(form.errors.as_ul(), status=400)
    text = form.cleaned_data["q"]
    parts = {"text": text, "products": catalogue.search(text), "categories": catalogue.categories()}
    return render(request, "search.html", parts)


def product(request: HttpRequest, id: int) -> HttpResponse:
    parts = {
        "product": catalogue.product(id),
        "reviews": catalogue.reviews(id),
        "categories": catalogue.categories(),
    }
    return render(request, "product.html", parts)


@require_POST
def change_price(request: HttpRequest, id: int) -> HttpResponse:
    form = PriceForm(request.POST)
    if not form.is_valid():
        return HttpResponse(form.errors.as_ul(), status=400)
    if not catalogue.change_price(id, form.cleaned_data["price"]):
        raise Http404("There is no such product.")
    return render(request, "saved.html", {"id": id})
