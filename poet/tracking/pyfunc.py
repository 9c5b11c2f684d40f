"""A registered model as MLflow runs it: a table of `media` and `aspects` in, `caption` and `note` out."""

import base64
import os
import sys
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import pandas as pd
from mlflow import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

from poet.captioner import NOTHING_LEFT, Captioner, Order
from poet.card import Usage
from poet.orders import Clip
from poet.text.aspects import parse_aspects
from poet.text.rules import Wishes

# What MLflow's scoring server and Databricks set in a process that answers requests.
SERVING_VARIABLES = ("_MLFLOW_IS_IN_SERVING_ENVIRONMENT", "__pyfunc_model_path__", "IS_IN_DB_MODEL_SERVING_ENV")


def is_served() -> bool:
    is_mlserver = "mlserver" in sys.modules  # which Seldon and KServe use
    return is_mlserver or any(name in os.environ for name in SERVING_VARIABLES)


class PoetModel(PythonModel):
    def load_context(self, context: Any) -> None:
        # Whoever loads a model through MLflow has run its code already.
        self.captioner = Captioner(Path(context.artifacts["captioner"]), usage=Usage(trust_code=True))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        wishes = Wishes(guard=(params or {}).get("guard", True))
        answers = [self._answer(row, wishes) for row in model_input.fillna("").to_dict("records")]
        return pd.DataFrame(answers, columns=["caption", "note"])

    def _answer(self, row: dict[str, str], wishes: Wishes) -> tuple[str, str]:
        order = Order(self._read(row), parse_aspects(row.get("aspects")), wishes)
        if not (captions := self.captioner.answer([order])[0].captions):
            return "", NOTHING_LEFT
        notes = [self.captioner.note, *(f"Not read: {file}." for file in order.unread_media)]
        return captions[0], " ".join(filter(None, notes))

    def _read(self, row: dict[str, str]) -> Clip:
        """`content` is the file itself in base64."""
        if content := base64.b64decode(row.get("content", "")):
            with NamedTemporaryFile() as file:
                file.write(content)
                file.flush()
                return self.captioner.read(file.name)
        if is_served():
            raise MlflowException.invalid_parameter_value("a served model reads no paths; send the file as `content`")
        return self.captioner.read([Path(name) for name in row.get("media", "").split("|") if name])


set_model(PoetModel())
