from pathlib import Path

BASE_DIR = Path(__file__).resolve().parents[1]

DEBUG = True
SECRET_KEY = "for development only"
ROOT_URLCONF = "shop.urls"
INSTALLED_APPS = ["milvaion_worker.contrib.django", "orders", "receipts"]

MILVAION = {"worker_id": "shop", "max_parallel_jobs": 4}

DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": BASE_DIR / "db.sqlite3",
        # A file, since a job's process could not reach a database in the test's memory.
        "TEST": {"NAME": BASE_DIR / "test.sqlite3"},
    }
}

EMAIL_BACKEND = "django.core.mail.backends.filebased.EmailBackend"
EMAIL_FILE_PATH = BASE_DIR / "outbox"
OWNER_EMAIL = "owner@example.com"
