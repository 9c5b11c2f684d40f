"""Draw the manual's pictures from a workspace that has trained on the synthetic sample.

    python docs/draw_pictures.py [WORKSPACE]

Each picture is a screenshot of a web page, so this needs `chromium` and a Chinese font such as Noto Sans CJK.
"""

import base64
import io
import json
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from jinja2 import Environment
from PIL import Image
from playwright.sync_api import Page, sync_playwright

from poet import Captioner
from poet.datasets.sample import render_shop
from poet.review.database import URL_VARIABLE
from poet.utils.processes import child_process, python
from poet.vision.frames import sample_frames
from poet.workspace.services import free_ports

DOCS = Path(__file__).parent
PICTURES = DOCS / "pictures"
CELL = "sample/poet-plus/0"
FRAMES_SHOWN = 6
PRODUCTS_TO_REVIEW = 24
DECISIONS_SHOWN = 4
FIGURE_WIDTH = 1100
REPORT_WIDTH = 1400  # wide enough for every column of its main table
PAGE_HEIGHT = 800
SERVED_PAGE_HEIGHT = 1120
PIXEL_RATIO = 1.5
OFFLINE_FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


def main(workspace: Path) -> None:
    chromium = shutil.which("chromium")
    if chromium is None:
        sys.exit("The pictures need `chromium` on the PATH.")
    require_only_the_sample(workspace)
    video, aspects = first_test_product(workspace)
    model = workspace / "models" / CELL
    figures = render_figures(model, video, aspects)

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE_FLAGS)
        page = browser.new_page(device_scale_factor=PIXEL_RATIO)

        page.set_viewport_size({"width": FIGURE_WIDTH, "height": PAGE_HEIGHT})
        page.set_content(figures)
        for name in ("sample", "pipeline"):
            save(page.locator(f"#{name}").screenshot(), name)

        page.set_viewport_size({"width": REPORT_WIDTH, "height": PAGE_HEIGHT})
        page.set_content((workspace / "reports/report.html").read_text(encoding="utf-8"))
        save(top_of_report(page), "report")
        (PICTURES / "review.png").write_bytes(review_page(page, model))  # a palette would tint it

        with serving(model) as address:
            save(served_page(page, address, video, aspects), "page")


def require_only_the_sample(workspace: Path) -> None:
    """Exit unless the report covers the sample alone, so that no shop's data gets into the manual."""
    results = workspace / "reports/results.json"
    rows = json.loads(results.read_text(encoding="utf-8")) if results.exists() else []
    if {(row["dataset"], row["synthetic"]) for row in rows} != {("sample", True)}:
        sys.exit(f"{workspace} must hold the results of the synthetic sample, and no others; see `make run`.")


def first_test_product(workspace: Path) -> tuple[Path, list[str]]:
    """Return the video and the aspects of the sample's first test product."""
    with (workspace / f"reports/cells/{CELL}/test/captions.jsonl").open(encoding="utf-8") as test_rows:
        product = json.loads(next(test_rows))
    return workspace / f"data/raw/sample/videos/{product['id']}.mp4", product["aspects"]


def render_figures(model: Path, video: Path, aspects: list[str]) -> str:
    """Caption a product, and return the page that shows it and the pipeline."""
    caption = Captioner.load(model).caption(video, aspects)
    print(f"Check the README's translation against the caption of {video.name}: {caption}")

    frames = [data_uri(Image.fromarray(frame)) for frame in sample_frames([video], FRAMES_SHOWN)]
    template = Environment(autoescape=True).from_string((DOCS / "pictures.html").read_text(encoding="utf-8"))
    return template.render(frames=frames, aspects=aspects, caption=caption)


def data_uri(image: Image.Image) -> str:
    png = io.BytesIO()
    image.save(png, "PNG")
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


def top_of_report(page: Page) -> bytes:
    """Return a screenshot of the report down to its main table, which includes the warning about synthetic data."""
    main_table = page.locator("h3:has-text('Table 2') + .scroll")
    bottom = main_table.evaluate("table => table.getBoundingClientRect().bottom")
    return page.screenshot(full_page=True, clip={"x": 0, "y": 0, "width": REPORT_WIDTH, "height": bottom})


@contextmanager
def serving(model: Path) -> Iterator[str]:
    """Run `poet serve` for the length of the block, and yield its address."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [str(Path(sys.executable).with_name("poet")), "serve", f"--model={model}", f"--port={port}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            if not any("Ctrl-C" in line for line in server.stdout or ()):
                sys.exit("poet serve did not start.")
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def served_page(page: Page, address: str, video: Path, aspects: list[str]) -> bytes:
    """Return a screenshot of the page with one product captioned and explained."""
    page.set_viewport_size({"width": FIGURE_WIDTH, "height": SERVED_PAGE_HEIGHT})
    page.goto(f"{address}/?lang=en", wait_until="networkidle")
    page.locator("input[type=file]").set_input_files(video)
    page.locator("poet-aspects textarea").fill(" ".join(aspects))
    page.get_by_role("button", name="Write").click()
    page.get_by_text("Why this caption").first.click()
    page.evaluate("scrollTo(0, 0)")
    return page.screenshot()


def review_page(page: Page, model: Path) -> bytes:
    """Return a screenshot of `poet review` on new synthetic products, a few decisions into the queue."""
    (port,) = free_ports(1)
    command = python("poet", "review", "catalog.csv", f"--model={model.resolve()}", f"--port={port}")
    with TemporaryDirectory() as scratch:
        render_shop(Path(scratch), PRODUCTS_TO_REVIEW, seed=1)
        with child_process(command, Path(scratch), {URL_VARIABLE: ""}, stdout=subprocess.PIPE) as server:
            if not any("Ctrl-C" in line for line in server.stdout or ()):
                sys.exit("poet review did not start.")
            page.goto(f"http://127.0.0.1:{port}/?lang=en")
            page.locator("#views [value=all]", has_text=str(PRODUCTS_TO_REVIEW)).wait_for(timeout=600_000)
            page.click("#views [value=pending]")
            for _ in range(DECISIONS_SHOWN):
                page.wait_for_timeout(500)
                page.keyboard.press("a")
            page.wait_for_timeout(3000)  # for the video and the thumbnails
            return page.screenshot()


def save(screenshot: bytes, name: str) -> None:
    """Write a PNG with a palette, which keeps the file small."""
    image = Image.open(io.BytesIO(screenshot)).convert("RGB")
    image.quantize(method=Image.Quantize.MAXCOVERAGE).save(PICTURES / f"{name}.png", optimize=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path.cwd())
