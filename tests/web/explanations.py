"""Reads the file that `poet explain` writes."""

import json
import re


def explained(file):
    """Return the data that the file shows: its `caption`, `note` and `view`."""
    return json.loads(re.search(r'id="data">(.*?)</script>', file.read_text(encoding="utf-8"), re.DOTALL)[1])
