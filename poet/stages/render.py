"""Render a synthetic sample: the shop or the lookbook."""

from poet.datasets.sample import render_lookbook, render_shop
from poet.workspace.layout import Workspace


def run(workspace: Workspace, dataset: str) -> None:
    settings = workspace.settings.rendered[dataset]
    render = render_shop if settings.kind == "shop" else render_lookbook
    render(workspace.data(dataset).raw, settings.videos, settings.seed)
    print(f"{dataset}: rendered {settings.videos:,} synthetic videos")
