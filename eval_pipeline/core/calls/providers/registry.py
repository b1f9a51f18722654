"""Each provider by its name. `ApiName` lists them, and each is the `PROVIDER` of the module with its name."""

from importlib import import_module
from typing import get_args

from eval_pipeline.core.calls.providers.provider import Provider
from eval_pipeline.core.contracts.endpoints import ApiName

PROVIDERS: dict[str, Provider] = {name: import_module(f"{__package__}.{name}").PROVIDER for name in get_args(ApiName)}
