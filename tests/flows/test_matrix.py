import pytest

from flows.matrix import count_slots
from poet.cluster.connection import Node, RayCluster
from poet.workspace.layout import Workspace
from tests.support import set_params

EIGHT_CPUS = RayCluster("", [Node(cpus=8, gpus=0)])
ENTRIES = {"single": {"base": "poet", "train": {"workers": 1}}, "wide": {"base": "poet", "train": {"workers": 4}}}


@pytest.mark.parametrize(
    ("models", "wanted", "slots"),
    [(["poet"], None, 4), (["single"], None, 8), (["single", "wide"], None, 2), (["wide"], 3, 3), (["wide"], 99, 10)],
)
def test_slots_are_sized_by_the_cells_own_workers(bare, models, wanted, slots):
    set_params(bare, matrix={"models": models, "seeds": list(range(10))}, models=ENTRIES, train={"workers": 2})
    assert count_slots(Workspace(bare), EIGHT_CPUS, wanted) == slots
