from django.urls import path

from . import views

urlpatterns = [
    path("", views.search, name="search"),
    path("products/<int:id>", views.product, name="product"),
    path("products/<int:id>/price", views.change_price, name="change_price"),
]
