"""The CDK stacks, and what another CDK app needs to use them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from inferfleet_stacks.bundle import BundleError
    from inferfleet_stacks.connection import Connection
    from inferfleet_stacks.context import SettingsError, parse_settings
    from inferfleet_stacks.installation import add_stacks

__all__ = ["BundleError", "Connection", "SettingsError", "add_stacks", "parse_settings"]

_MODULES = {
    "BundleError": "bundle",
    "Connection": "connection",
    "SettingsError": "context",
    "add_stacks": "installation",
    "parse_settings": "context",
}


def __getattr__(name: str) -> Any:
    """Imports a name on first use, because the CDK starts Node.js, which bundling and reading settings do without."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
