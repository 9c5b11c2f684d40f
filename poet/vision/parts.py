"""Product parts found without labels, by clustering the patches of the catalogue's own frames.

Raw patch vectors would cluster by garment and colour. So a patch is described by how it differs from
the rest of its product, and by where on the product it lies; and the background is left out.
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional as F

POSITION_WEIGHT = 0.35
PATCHES_PER_FRAME = 96  # that clustering draws, which bounds its time


def _foreground(unit: Tensor) -> Tensor:
    """For unit patches [N, rows, columns, D]: how unlike all four picture edges each is, from 0 to 1."""
    edges = torch.stack([edge.mean(1) for edge in (unit[:, 0], unit[:, -1], unit[:, :, 0], unit[:, :, -1])], 1)
    likeness = (unit.flatten(1, 2) @ F.normalize(edges, dim=-1).mT).amax(-1)
    # Midway between the two sides of the mean, which itself lies close to the background if a product is small.
    above = likeness > likeness.mean(1, keepdim=True)
    sides = [
        (likeness * side).sum(1, keepdim=True) / side.sum(1, keepdim=True).clamp(min=1) for side in (above, ~above)
    ]
    spread = likeness.std(1, correction=0, keepdim=True) + 1e-6
    return torch.sigmoid(4 * ((sides[0] + sides[1]) / 2 - likeness) / spread).clamp(min=1e-12)


def _describe(patches: Tensor) -> tuple[Tensor, Tensor]:
    """Each patch's description [N, rows * columns, D + 2] and foreground weight."""
    unit = F.normalize(patches, dim=-1)
    foreground, unit = _foreground(unit), unit.flatten(1, 2)
    share = (foreground / foreground.sum(1, keepdim=True))[:, None]
    grid = torch.cartesian_prod(*(torch.arange(n).to(unit) for n in patches.shape[1:3]))
    offset = grid - share @ grid
    position = offset / (share @ offset.square() + 1e-6).sqrt()
    return torch.cat([F.normalize(unit - share @ unit, dim=-1), POSITION_WEIGHT * position], -1), foreground


def discover_parts(frames: Iterable[Tensor], count: int) -> Tensor:
    """Part centres [count, D + 2], from top to bottom, for batches of patches."""
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    generator, drawn = torch.Generator().manual_seed(0), []
    for patches in frames:
        described, foreground = (x.cpu() for x in _describe(patches))
        picks = torch.multinomial(foreground, PATCHES_PER_FRAME, replacement=True, generator=generator)
        drawn.append(described.take_along_dim(picks[..., None], 1).flatten(0, 1))
    with threadpool_limits(1):  # threads add up in any order, and the last bits would differ from run to run
        centres = KMeans(count, n_init=3, random_state=0).fit(torch.cat(drawn).numpy()).cluster_centers_
    return torch.from_numpy(centres[centres[:, -2].argsort()])


def part_maps(patches: Tensor, centres: Tensor, temperature: float) -> Tensor:
    """Weights [N, parts, rows * columns] that sum to 1 over each part's patches."""
    described, foreground = _describe(patches)
    closeness = described @ centres.T - centres.square().sum(-1) / 2
    return ((closeness / temperature).log_softmax(-1) + foreground.log()[..., None]).softmax(1).mT
