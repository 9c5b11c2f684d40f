"""Parameters that several deployments take, as Prefect's form shows them. One left empty keeps params.yaml's value."""

from typing import Annotated, Any

from pydantic import Field

Epochs = Annotated[int | None, Field(ge=1, description="Epochs: train.epochs")]
LearningRate = Annotated[float | None, Field(gt=0, description="Learning rate: train.lr")]
OtherSettings = Annotated[
    dict[str, Any] | None, Field(description='Other settings: any key of params.yaml, as {"model.width": 128}.')
]


def collect_overrides(named: dict[str, Any], others: dict[str, Any] | None = None) -> dict[str, Any]:
    """Return a run's changes to params.yaml by dotted key. A named setting that was given wins over `others`."""
    given = {key: value for key, value in named.items() if value not in (None, [], "")}
    return (others or {}) | given
