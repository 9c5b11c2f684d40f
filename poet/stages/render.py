"""Render a synthetic sample."""

from poet.datasets.sample import render_buttons, render_lookbook, render_shop
from poet.workspace.layout import Workspace

RENDERERS = {"shop": render_shop, "lookbook": render_lookbook, "buttons": render_buttons}


def run(workspace: Workspace, dataset: str) -> None:
    settings = workspace.settings.rendered[dataset]
    RENDERERS[settings.kind](workspace.data(dataset).raw, settings.videos, settings.seed)
    print(f"{dataset}: rendered {settings.videos:,} synthetic videos")
