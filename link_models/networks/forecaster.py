"""The SNR predictor of the UAV paper's eq. 10."""

import torch
from torch import Tensor, nn

from link_core.uav.forecast_features import AHEAD, FEATURES, SCALE_DB


class Forecaster(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(FEATURES, AHEAD)
        nn.init.zeros_(self.linear.weight)
        self.layers = nn.Sequential(
            nn.Linear(FEATURES, 160), nn.SiLU(), nn.Linear(160, 160), nn.SiLU(), nn.Linear(160, 3 * AHEAD)
        )

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns, each [n, slot]: the change from the anchor and its spread in dB, and the logit of being usable."""
        change, spread, usable = self.layers(features).chunk(3, 1)
        return (change + self.linear(features)) * SCALE_DB, torch.exp(spread.clamp(-4, 2)) * SCALE_DB, usable * 3
