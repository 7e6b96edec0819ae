"""The options of a client of the scheduler's REST API."""

import dataclasses
import re
from typing import Any
from urllib.parse import urlsplit

from milvaion_worker.errors import ConfigurationError
from milvaion_worker.options import kinds
from milvaion_worker.options.fields import Options, option
from milvaion_worker.options.kinds import Duration


def _check_api_url(value: Any) -> str:
    parts = urlsplit(kinds.url("http", "https", example="").check(value))
    kinds.require("@" not in parts.netloc and not parts.query and " " not in value)
    prefix = re.sub(r"/api/v1(\.0)?$", "", parts.path.rstrip("/"))
    return f"{parts.scheme}://{parts.netloc}{prefix}"


API_URL = kinds.Kind(
    "the address of Milvaion's API with no login or query, such as https://host/milvaion",
    _check_api_url,
    mask=kinds.without_login,
)
API_KEY = dataclasses.replace(
    kinds.matching(r"[!-~]+", "the key from the dashboard, with no spaces"), mask=kinds.SECRET.mask
)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class ClientOptions(Options):
    api_url: str = option(API_URL)
    api_key: str | None = option(API_KEY.optional(), default=None)
    api_username: str | None = option(kinds.TEXT.optional(), default=None)
    api_password: str | None = option(kinds.SECRET.optional(), default=None)
    api_timeout: Duration = option(kinds.duration(positive=True), default=10)
    worker_id: str | None = option(kinds.WORKER_ID.optional(), default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.api_username) != bool(self.api_password):
            raise ConfigurationError("api_username and api_password go together. Set both.")

    @classmethod
    def values_from_env(cls, **overrides: Any) -> dict[str, Any]:
        values = cls._with_variables(overrides)
        if "api_url" not in values:
            raise ConfigurationError(
                "The client has no address. Set MILVAION_API_URL, or pass api_url to from_env()."
            )
        return values
