"""The paper's eight garment landmarks, found by a small head on the frozen backbone's patches."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from poet.errors import PoetError
from poet.utils.files import check_format, read_json, write_json

FORMAT = 1
CARD_FILE, WEIGHTS_FILE = "detector.json", "detector.safetensors"
LANDMARKS = tuple(f"{side} {place}" for place in ("collar", "sleeve", "waist", "hem") for side in ("left", "right"))
WIDTH, BLOCKS = 128, 3


class _Block(nn.Module):
    """A patch hears from its neighbours, and then from the whole picture."""

    def __init__(self) -> None:
        super().__init__()
        self.nearby = nn.Conv2d(WIDTH, WIDTH, 3, padding=1, groups=WIDTH)
        self.everywhere = nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, 0, "gelu", batch_first=True, norm_first=True)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.nearby(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return self.everywhere(x.flatten(1, 2)).view_as(x)


def cell_centres(patches: Tensor) -> Tensor:
    """Each patch's x and y [rows * columns, 2] as shares of the picture."""
    axes = ((torch.arange(n, device=patches.device) + 0.5) / n for n in patches.shape[1:3])
    return torch.cartesian_prod(*axes).flip(1)


class LandmarkHead(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.read, self.place = nn.Linear(dim, WIDTH), nn.Linear(2, WIDTH)
        self.blocks = nn.Sequential(*(_Block() for _ in range(BLOCKS)))
        self.out = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * len(LANDMARKS)))

    @classmethod
    def from_weights(cls, weights: dict[str, Tensor]) -> Self:
        head = cls(weights["read.weight"].size(1))
        head.load_state_dict(weights, assign=True)
        return head.eval().requires_grad_(False)

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """By landmark and patch: the log-probability [N, 8, P] that it lies there, and just where [N, 8, P, 2]."""
        centres = cell_centres(patches)
        x = self.read(patches) + self.place(4 * centres - 2).unflatten(0, patches.shape[1:3])
        out = self.out(self.blocks(x)).float().flatten(1, 2).unflatten(-1, (len(LANDMARKS), 3)).transpose(1, 2)
        return out[..., 0].log_softmax(-1), centres + out[..., 1:] * 2 * centres[0]

    def locate(self, patches: Tensor) -> Tensor:
        """Points [N, 8, 2] as shares of the picture: the likely patches' votes, sharpened towards the likeliest."""
        scores, votes = self(patches)
        return ((2 * scores).softmax(-1)[..., None] * votes).sum(2)

    def maps(self, patches: Tensor, temperature: float) -> Tensor:
        """Pooling weights [N, 8, P]. On a map in [0, 1], the paper's plain softmax would be almost flat."""
        scores, _ = self(patches)
        return ((scores - scores.amax(-1, keepdim=True)).exp() / temperature).softmax(-1)


@dataclass(frozen=True)
class Detector:
    backbone: str
    backbone_digest: str
    size: int
    photos: dict[str, int]
    errors: dict[str, dict[str, float]]  # on val, by view and landmark

    def save(self, folder: Path, head: LandmarkHead) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        save_file(head.state_dict(), folder / WEIGHTS_FILE)
        write_json(folder / CARD_FILE, {"format": FORMAT, **asdict(self)})


def detector_weights(folder: Path, backbone_digest: str) -> dict[str, Tensor]:
    if not (folder / CARD_FILE).is_file():
        raise PoetError(f"parts.detector: {folder} holds no detector; train one with `poet train-landmarks`")
    detector = Detector(**check_format(read_json(folder / CARD_FILE), FORMAT, folder))
    if detector.backbone_digest != backbone_digest:
        raise PoetError(f"parts.detector: {folder} was trained on {detector.backbone}, not on today's vision.backbone")
    return load_file(folder / WEIGHTS_FILE)
