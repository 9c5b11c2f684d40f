"""Small catalogues for the tests of `poet init` and `poet update`."""

from poet.catalog.items import load_items
from poet.stages import curate
from poet.workspace.layout import Workspace

HEADER = "id,media,aspects,description\n"


def write_catalog(path, descriptions, header=HEADER):
    """Write a catalogue with a stand-in video for each id, and return its path."""
    rows = "".join(f"{name},{name}.mp4,size:M,{text}\n" for name, text in descriptions.items())
    path.write_text(header + rows)
    for name in descriptions:
        (path.parent / f"{name}.mp4").write_text(f"video {name}")
    return path


def described(count, products_per_text=1):
    """Return descriptions by id."""
    return {f"{number:03}": f"Dress number {number // products_per_text}." for number in range(count)}


def curated(root):
    """Run the curate stage, and return its items by id."""
    workspace = Workspace(root)
    curate.run(workspace, "shop")
    return {item.id: item for item in load_items(workspace.data("shop").items)}
