from django.db import models


class Category(models.Model):
    name = models.CharField(max_length=100)


class Product(models.Model):
    name = models.CharField(max_length=100)
    price = models.PositiveIntegerField()


class Review(models.Model):
    product = models.ForeignKey(Product, models.CASCADE)
    text = models.TextField()
