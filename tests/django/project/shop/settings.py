import json
import os

SECRET_KEY = "only-for-tests"
USE_TZ = True
ROOT_URLCONF = "shop.urls"
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"}}
INSTALLED_APPS = ["milvaion_worker.contrib.django", "orders", "billing", "legacy"]
MILVAION = {"worker_id": "shop", "max_parallel_jobs": 4}
TASKS = {
    "default": {
        "BACKEND": "milvaion_worker.contrib.django.TaskBackend",
        "QUEUES": ["default", "mail"],
        "OPTIONS": {
            "tasks": {
                "orders.tasks.overrun": {"execution_timeout": 0.1},
                "orders.tasks.fail_once": {"max_retries": 1, "base_retry_delay": 0},
            }
        },
    },
}

TASKS_API = os.environ["TASKS_API"]
if TASKS_API == "django_tasks":
    INSTALLED_APPS.append("django_tasks")
TASKS["other"] = {"BACKEND": f"{TASKS_API}.backends.immediate.ImmediateBackend"}

globals().update(json.loads(os.environ.get("CHANGED_SETTINGS", "{}")))
