"""The linear transform that the ST-VAE is built around: the DCT of each patch, in decorrelated colours."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from link_core.uav.patches import PATCH_PX, SYMBOLS

MEANS = 3
"""The first coefficients are the patch's mean colour."""
_GREY, _AREA = 0.45, PATCH_PX**2


class Transform(nn.Module):
    """Coefficients are [n, coefficient, patch row, patch column], largest first. Planes are [n, colour, y, x]."""

    cosines: Tensor
    colours: Tensor
    order: Tensor
    place: Tensor
    scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        steps = torch.arange(PATCH_PX)
        self.register_buffer("cosines", F.normalize(torch.cos(torch.pi * steps[:, None] * (steps + 0.5) / PATCH_PX)))
        self.register_buffer("colours", F.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]])))
        self.register_buffer("order", torch.arange(SYMBOLS))
        self.register_buffer("place", torch.arange(3 * _AREA).clamp(max=SYMBOLS))
        self.register_buffer("scale", torch.ones(1, SYMBOLS, 1, 1))

    def fit(self, pictures: Tensor) -> None:
        """Ranks the coefficients, and sets `scale` to the root of each one's spread."""
        variance = self._all(pictures).square().mean((0, 2, 3))
        is_mean = torch.arange(3 * _AREA) % _AREA == 0
        ranked = (variance + is_mean * variance.max()).argsort(descending=True)
        self.order.copy_(ranked[:SYMBOLS])
        self.place.copy_(ranked.argsort().clamp(max=SYMBOLS))
        self.scale[0, :, 0, 0] = (variance[self.order] + 1e-6) ** 0.25

    def _all(self, pictures: Tensor) -> Tensor:
        rgb = pictures.permute(0, 3, 1, 2).float() * (1 / 255) - _GREY
        return F.pixel_unshuffle(self.dct(self._mixed(self.colours, rgb)), PATCH_PX)

    def forward(self, pictures: Tensor) -> Tensor:
        """Takes [n, y, x, RGB] uint8."""
        return self._all(pictures).index_select(1, self.order)

    @staticmethod
    def _mixed(matrix: Tensor, planes: Tensor) -> Tensor:
        with torch.autocast("cuda", enabled=False):
            return (matrix @ planes.flatten(2)).reshape_as(planes)

    def dct(self, planes: Tensor, inverse: bool = False) -> Tensor:
        """Each patch's coefficients stay in its place."""
        basis = self.cosines.T if inverse else self.cosines
        with torch.autocast("cuda", enabled=False):
            across = planes.float().reshape(-1, PATCH_PX) @ basis.T
            return (basis @ across.reshape(-1, PATCH_PX, planes.shape[3])).reshape_as(planes)

    def placed(self, coefficients: Tensor) -> Tensor:
        """Laid out as `dct` has them, with zeros for those that are never sent."""
        padded = torch.cat([coefficients, torch.zeros_like(coefficients[:, :1])], 1).contiguous()
        return F.pixel_shuffle(padded.index_select(1, self.place), PATCH_PX)

    def rgb(self, planes: Tensor) -> Tensor:
        """In 0 to 1."""
        return self._mixed(self.colours.T, planes) + _GREY
