"""Optional dependencies, checked without importing them."""

from importlib.util import find_spec

from milvaion_worker.errors import ConfigurationError


def require_extra(extra: str, module: str, feature: str) -> None:
    if find_spec(module) is None:
        raise ConfigurationError(
            f"{feature} needs the {extra} extra. Run `pip install '.[{extra}]'` in a checkout of "
            f"this SDK, or add [{extra}] to the requirement that installs it."
        )
