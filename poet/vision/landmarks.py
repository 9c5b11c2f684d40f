"""The paper's eight garment landmarks, found by a small head on the frozen backbone's patches.

In shapes, P is the number of patches. Points are x and y, as shares of the picture's width and height.
"""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from poet.errors import PoetError
from poet.utils.files import check_format, read_json, write_json

FORMAT = 1
INFO_FILE = "detector.json"
WEIGHTS_FILE = "detector.safetensors"
LANDMARKS = tuple(f"{side} {place}" for place in ("collar", "sleeve", "waist", "hem") for side in ("left", "right"))
WIDTH = 128
BLOCKS = 3


class LandmarkHead(nn.Module):
    """Lets every patch vote on where each landmark lies."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.read = nn.Linear(dim, WIDTH)  # projects a patch
        self.place = nn.Linear(2, WIDTH)  # embeds its position
        self.blocks = nn.Sequential(*(_Block() for _ in range(BLOCKS)))
        self.out = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * len(LANDMARKS)))  # a logit, x and y for each

    @classmethod
    def from_weights(cls, weights: dict[str, Tensor]) -> Self:
        """Return a frozen head with these weights."""
        head = cls(weights["read.weight"].size(1))
        head.load_state_dict(weights, assign=True)
        return head.eval().requires_grad_(False)

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log-probability [N, 8, P] that a landmark lies in a patch, and the patch's vote [N, 8, P, 2]."""
        centres = patch_centres(patches)
        positions = 4 * centres - 2  # from -2 to 2
        x = self.read(patches) + self.place(positions).unflatten(0, patches.shape[1:3])
        out = self.out(self.blocks(x)).float()
        out = out.flatten(1, 2).unflatten(-1, (len(LANDMARKS), 3)).transpose(1, 2)
        logits = out[..., 0]
        offsets = out[..., 1:]  # in patches
        patch_size = 2 * centres[0]
        return logits.log_softmax(-1), centres + offsets * patch_size

    def locate(self, patches: Tensor) -> Tensor:
        """Return the landmarks' points [N, 8, 2]: a mean of the votes, sharpened towards the likeliest patch."""
        log_probs, votes = self(patches)
        weights = (2 * log_probs).softmax(-1)
        return (weights[..., None] * votes).sum(2)

    def maps(self, patches: Tensor, temperature: float) -> Tensor:
        """Return pooling weights [N, 8, P]. On a heatmap in [0, 1], the paper's plain softmax would be almost flat."""
        log_probs, _ = self(patches)
        heatmaps = (log_probs - log_probs.amax(-1, keepdim=True)).exp()
        return (heatmaps / temperature).softmax(-1)


class _Block(nn.Module):
    """A depthwise convolution over neighbouring patches, and then self-attention over the whole picture."""

    def __init__(self) -> None:
        super().__init__()
        self.nearby = nn.Conv2d(WIDTH, WIDTH, kernel_size=3, padding=1, groups=WIDTH)
        self.everywhere = nn.TransformerEncoderLayer(
            WIDTH, nhead=2, dim_feedforward=2 * WIDTH, dropout=0, activation="gelu", batch_first=True, norm_first=True
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.nearby(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return self.everywhere(x.flatten(1, 2)).view_as(x)


def patch_centres(patches: Tensor) -> Tensor:
    """Return the point [P, 2] at the centre of each of the patches [N, rows, columns, D]."""
    rows, columns = patches.shape[1:3]
    y = (torch.arange(rows, device=patches.device) + 0.5) / rows
    x = (torch.arange(columns, device=patches.device) + 0.5) / columns
    return torch.cartesian_prod(y, x).flip(1)


@dataclass(frozen=True)
class DetectorInfo:
    """What a landmark head was trained on, and how well it does."""

    backbone: str
    backbone_digest: str
    size: int
    photos: dict[str, int]  # by split
    errors: dict[str, dict[str, float]]  # on val, by view and landmark


def save_detector(folder: Path, head: LandmarkHead, info: DetectorInfo) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    save_file(head.state_dict(), folder / WEIGHTS_FILE)
    write_json(folder / INFO_FILE, {"format": FORMAT, **asdict(info)})


def load_detector_weights(folder: Path, backbone_digest: str) -> dict[str, Tensor]:
    """Return a saved head's weights. Raises PoetError if there is none, or if it was trained on another backbone."""
    if not (folder / INFO_FILE).is_file():
        raise PoetError(f"parts.detector: {folder} holds no detector; train one with `poet train-landmarks`")
    info = DetectorInfo(**check_format(read_json(folder / INFO_FILE), FORMAT, folder))
    if info.backbone_digest != backbone_digest:
        raise PoetError(f"parts.detector: {folder} was trained on {info.backbone}, not on today's vision.backbone")
    return load_file(folder / WEIGHTS_FILE)
