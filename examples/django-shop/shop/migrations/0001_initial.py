from django.apps.registry import Apps
from django.db import migrations, models

KINDS = "teapot", "kettle", "cup", "tray"
COLOURS = "red", "blue", "green"


def add_rows(apps: Apps, _: object) -> None:
    category, product, review = (
        apps.get_model("shop", n) for n in ("Category", "Product", "Review")
    )
    category.objects.bulk_create(category(name=kind) for kind in KINDS)
    products = product.objects.bulk_create(
        product(name=f"{COLOURS[n % 3]} {KINDS[n % 4]} {n}", price=10 + n % 40)
        for n in range(1, 201)
    )
    review.objects.bulk_create(review(product=p, text=f"I like my {p.name}.") for p in products)


def primary_key() -> tuple[str, models.Field]:
    return "id", models.BigAutoField(auto_created=True, primary_key=True, verbose_name="ID")


class Migration(migrations.Migration):
    initial = True
    operations = (
        migrations.CreateModel(
            "Category", [primary_key(), ("name", models.CharField(max_length=100))]
        ),
        migrations.CreateModel(
            "Product",
            [
                primary_key(),
                ("name", models.CharField(max_length=100)),
                ("price", models.PositiveIntegerField()),
            ],
        ),
        migrations.CreateModel(
            "Review",
            [
                primary_key(),
                ("product", models.ForeignKey("shop.Product", models.CASCADE)),
                ("text", models.TextField()),
            ],
        ),
        migrations.RunPython(add_rows),
    )
