"""A registered model as MLflow runs it: a table of `media` and `aspects` in, the captions with their doubts out."""

import base64
import os
import sys
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import pandas as pd
from mlflow import MlflowException
from mlflow.pyfunc import PythonModel

from poet.guard.constraints import Wishes
from poet.inference.captioner import NOTHING_LEFT, CaptionRequest, LoadOptions
from poet.inference.loading import load_captioner
from poet.utils.environment import configure_process

# What MLflow's scoring server and Databricks set in a process that answers requests.
SERVING_VARIABLES = ("_MLFLOW_IS_IN_SERVING_ENVIRONMENT", "__pyfunc_model_path__", "IS_IN_DB_MODEL_SERVING_ENV")
OUTPUT_COLUMNS = ["caption", "note", "confidence", "needs_review", "doubts"]


def is_served() -> bool:
    """Return whether this process answers other people's requests, and so must not read the paths that they send."""
    is_mlserver = "mlserver" in sys.modules  # which Seldon and KServe use
    return is_mlserver or any(name in os.environ for name in SERVING_VARIABLES)


class PoetModel(PythonModel):
    """A `Captioner` behind MLflow's interface. Every registered version imports it by this name and module."""

    def load_context(self, context: Any) -> None:
        if is_served():  # the process is then this model's own
            configure_process()
        # Whoever loads a model through MLflow has run its code already.
        self.captioner = load_captioner(Path(context.artifacts["captioner"]), LoadOptions(trust_code=True))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        wishes = Wishes(guard=(params or {}).get("guard", True))
        rows = model_input.fillna("").to_dict("records")
        return pd.DataFrame([self._caption_row(row, wishes) for row in rows], columns=OUTPUT_COLUMNS)

    def _caption_row(self, row: dict[str, str], wishes: Wishes) -> dict[str, Any]:
        request = self._make_request(row, wishes)
        (result,) = self.captioner.caption_batch([request])
        if not result.captions:
            note = result.error or NOTHING_LEFT
            return {"caption": "", "note": note, "confidence": 0.0, "needs_review": True, "doubts": []}
        notes = [self.captioner.note, *(f"Not read: {file}." for file in request.unread_media)]
        return {**result.checked[0].to_json(), "note": " ".join(filter(None, notes))}

    def _make_request(self, row: dict[str, str], wishes: Wishes) -> CaptionRequest:
        """Read a row's `content`, which is a file in base64, or else its `media`, which is paths joined by bars.

        A row with neither is captioned from its aspects.
        """
        if content := base64.b64decode(row.get("content", "")):
            with NamedTemporaryFile() as file:
                file.write(content)
                file.flush()
                return self.captioner.make_request(file.name, row.get("aspects"), wishes)
        paths = [Path(name) for name in row.get("media", "").split("|") if name]
        if paths and is_served():
            raise MlflowException.invalid_parameter_value("a served model reads no paths; send the file as `content`")
        return self.captioner.make_request(paths, row.get("aspects"), wishes)
