import os

CACHES = {
    "default": {
        # The one line that differs from a shop on the stock backend.
        "BACKEND": os.environ.get("SHOP_CACHE", "cacheguard.django.CacheGuardCache"),
        "LOCATION": os.environ["REDIS_URL"],
    }
}
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.sqlite3"}}

# The shop has no users, and signs nothing. Anybody who reaches it can change a price.
SECRET_KEY = "only an example"
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
INSTALLED_APPS = ["shop"]
MIDDLEWARE = ["django.middleware.csrf.CsrfViewMiddleware"]
ROOT_URLCONF = "shop.urls"
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
