"""A registered model as MLflow runs it: a table of `media` and `aspects` in, `caption` and `note` out."""

import base64
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

from poet.captioner import Captioner
from poet.card import SYNTHETIC_NOTE


class PoetModel(PythonModel):
    def load_context(self, context: Any) -> None:
        self.captioner = Captioner(Path(context.artifacts["captioner"]))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        captions = list(map(self._caption, model_input.fillna("").to_dict("records")))
        return pd.DataFrame({"caption": captions, "note": SYNTHETIC_NOTE if self.captioner.card.synthetic else ""})

    def _caption(self, row: dict[str, str]) -> str:
        """`content` is the file itself in base64, for a client whose files the server cannot see."""
        if not row.get("content"):
            return self.captioner.caption(list(map(Path, row["media"].split("|"))), row.get("aspects"))
        with NamedTemporaryFile() as file:
            file.write(base64.b64decode(row["content"]))
            file.flush()
            return self.captioner.caption(file.name, row.get("aspects"))


set_model(PoetModel())
