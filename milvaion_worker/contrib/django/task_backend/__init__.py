"""A backend for Django's tasks API. Only `api` and what imports it need that to be installed."""
