"""Python runs this file as each of the tests' processes starts, because conftest.py puts its folder on PYTHONPATH.

The tests start hundreds of processes that import torch, MLflow or Prefect. By default, each spends a second in the
garbage collector, which goes through those libraries' objects again and again as they load, and once more at exit.
"""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
