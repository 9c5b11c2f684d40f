"""Parameters that several deployments take, as Prefect's form shows them. One left empty keeps params.yaml's value."""

from typing import Annotated, Any

from pydantic import Field

Epochs = Annotated[int | None, Field(ge=1, description="Epochs: train.epochs")]
LearningRate = Annotated[float | None, Field(gt=0, description="Learning rate: train.lr")]
OtherSettings = Annotated[
    dict[str, Any] | None, Field(description='Other settings: any key of params.yaml, as {"model.width": 128}.')
]


def overrides(named: dict[str, Any], others: dict[str, Any] | None = None) -> dict[str, Any]:
    """Those of the named settings that were given, over the others."""
    return (others or {}) | {key: value for key, value in named.items() if value not in (None, [], "")}
