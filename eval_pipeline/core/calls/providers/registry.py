"""Each provider by its name. `ApiName` lists them, and each is the `PROVIDER` of the module with its name."""

from importlib import import_module
from typing import get_args

from eval_pipeline.core.calls.providers.function_model import FunctionModel
from eval_pipeline.core.calls.providers.provider import Provider
from eval_pipeline.core.contracts.endpoints import ApiName, names_function

PROVIDERS: dict[str, Provider] = {name: import_module(f"{__package__}.{name}").PROVIDER for name in get_args(ApiName)}


def provider_for(api: str, model: str) -> Provider:
    return FunctionModel(PROVIDERS[api]) if names_function(model) else PROVIDERS[api]
