"""The script that MLflow stores with each version. Stored copies import this name, so it must never move."""

from mlflow.models import set_model

from poet.tracking.pyfunc import PoetModel

set_model(PoetModel())
