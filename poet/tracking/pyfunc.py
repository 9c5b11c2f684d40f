"""A registered model as MLflow runs it: a table of `media` and `aspects` in, `caption` and `note` out."""

import base64
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

from poet.captioner import NOTHING_LEFT, Captioner, Order
from poet.text.aspects import parse_aspects
from poet.text.rules import Wishes


class PoetModel(PythonModel):
    def load_context(self, context: Any) -> None:
        self.captioner = Captioner(Path(context.artifacts["captioner"]))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        wishes = Wishes(guard=(params or {}).get("guard", True))
        captions = [self._caption(row, wishes) for row in model_input.fillna("").to_dict("records")]
        note = self.captioner.note
        return pd.DataFrame({"caption": captions, "note": [note if text else NOTHING_LEFT for text in captions]})

    def _caption(self, row: dict[str, str], wishes: Wishes) -> str:
        """`content` is the file itself in base64, for a client whose files the server cannot see."""
        with NamedTemporaryFile() as file:
            file.write(base64.b64decode(row.get("content", "")))
            file.flush()
            clip = self.captioner.read(
                [Path(name) for name in ([file.name] if file.tell() else row["media"].split("|"))]
            )
        return "".join(self.captioner.answer([Order(clip, parse_aspects(row.get("aspects")), wishes)])[0].captions)


set_model(PoetModel())
