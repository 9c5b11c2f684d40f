"""CUDA graphs. A pass over a batch is thousands of small launches, and a graph replays them all in one."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

MAX_GRAPHS = 64  # for each cache; further shapes run eagerly

Function = Callable[..., Sequence[Tensor]]


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]


class GraphCache:
    """Runs a function eagerly the first time that it meets a shape, and from then on as a graph.

    A replay runs no Python. So the function must not read a tensor's value on the host, and its key must hold all else
    that it depends on: its settings, and the `addresses` of the tensors that it uses besides its inputs.
    """

    def __init__(self) -> None:
        self._captures: dict[Hashable, _Capture] = {}
        self._calls: Counter[Hashable] = Counter()
        self._lock = threading.Lock()  # the graphs share their working memory

    def __len__(self) -> int:
        return len(self._captures)

    def run(self, function: Function, inputs: Sequence[Tensor], key: Hashable) -> Sequence[Tensor]:
        """Return `function(*inputs)`."""
        key = (key, *((x.shape, x.dtype) for x in inputs))
        with self._lock, torch.cuda.device(inputs[0].device):
            if key not in self._captures:
                self._calls[key] += 1
                if self._calls[key] == 1 or len(self) == MAX_GRAPHS:  # which also compiles and loads the kernels
                    return function(*inputs)
                self._captures[key] = self._capture(function, inputs)

            capture = self._captures[key]
            for static, given in zip(capture.inputs, inputs, strict=True):
                static.copy_(given)
            capture.graph.replay()
            return [output.clone() for output in capture.outputs]

    def _capture(self, function: Function, inputs: Sequence[Tensor]) -> _Capture:
        static_inputs = [x.clone() for x in inputs]
        graph = torch.cuda.CUDAGraph()
        pool = next((capture.graph.pool() for capture in self._captures.values()), None)
        # Autocast keeps the weights that it has converted. A graph must convert its own, and keep them to itself.
        torch.clear_autocast_cache()
        with torch.cuda.graph(graph, pool, _capture_stream(inputs[0].device), capture_error_mode="thread_local"):
            outputs = function(*static_inputs)
        torch.clear_autocast_cache()
        return _Capture(graph, static_inputs, outputs)


def addresses(tensors: Iterable[Tensor]) -> Hashable:
    """Return where the tensors lie, with their shapes, since another tensor may take a freed one's place."""
    return tuple((tensor.data_ptr(), tensor.shape) for tensor in tensors)


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """Return one stream for each device, since graphs share memory only if the same stream captured them."""
    return torch.cuda.Stream(device)
