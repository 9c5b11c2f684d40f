"""A registered model as MLflow runs it: a table of `media` and `aspects` in, `caption` and `note` out."""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel

from poet.captioner import SYNTHETIC_NOTE, Captioner


class PoetModel(PythonModel):
    def load_context(self, context: Any) -> None:
        self.captioner = Captioner(Path(context.artifacts["captioner"]))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        rows = model_input.fillna("").to_dict("records")
        captions = [self.captioner.caption(row["media"].split("|"), row.get("aspects")) for row in rows]
        return pd.DataFrame({"caption": captions, "note": SYNTHETIC_NOTE if self.captioner.card.synthetic else ""})


set_model(PoetModel())
