"""Lite R-ASPP on MobileNetV3-Small, given the reference beside the frame, with a fine-scale head.

Nothing runs finer than cells of 4x4 pixels, where a CPU would spend most of its time. The stem sees every pixel of a
cell, and the head answers for each.
"""

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

BACKBONE = "mobilenetv3_small_100.lamb_in1k"
_CELL_PX = 4


def _unit(inputs: int, outputs: int, kernel: int, groups: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _doubled(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2.0, mode="bilinear")


class Segmenter(nn.Module):
    def __init__(self, pretrained: bool = False) -> None:
        super().__init__()
        trunk, cell = timm.create_model(BACKBONE, pretrained=pretrained), (_CELL_PX, 3 * _CELL_PX)
        self.colour, self.signed, self.absolute = (nn.Conv2d(1, 32, cell, cell, bias=False) for _ in range(3))
        with torch.no_grad():
            self.colour.weight *= 0.3  # colours spread wider than changes do
        self.stem_norm = nn.BatchNorm2d(32)
        self.narrow = nn.Sequential(nn.Conv2d(32, 16, 1, bias=False), nn.BatchNorm2d(16))
        self.stages = nn.ModuleList(trunk.get_submodule(f"blocks.{index}") for index in (1, 2, 3))
        self.aspp = _unit(48, 64, 1)
        self.aspp_gate = nn.Conv2d(48, 64, 1)
        self.from_16 = nn.Conv2d(64, 32, 1)
        self.skip_8 = _unit(24, 32, 1)
        self.mix_8 = _unit(32, 32, 3)
        self.classes = nn.Conv2d(32, 3, 1)
        self.from_8 = nn.Conv2d(32, 32, 1)
        self.mix_4 = nn.Sequential(_unit(32, 32, 3, groups=32), _unit(32, 32, 1))
        self.objects = nn.Conv2d(32, _CELL_PX**2, 1)

    def forward(self, frame: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
        """Takes [n, y, x, RGB] uint8, with sides that are multiples of 16.

        Returns object logits [n, 1, y, x], and logits of person, vehicle and other [n, 3, y/8, x/8].
        """
        # Read as one plane three times as wide, a picture needs no transposing.
        now, before = (image.flatten(2)[:, None].float() for image in (frame, reference))
        change = now - before
        at_4 = F.relu(self.stem_norm(self.colour(now - 116) + self.signed(change) + self.absolute(change.abs())))
        at_8 = self.stages[0](self.narrow(at_4))
        at_16 = self.stages[2](self.stages[1](at_8))
        context = self.aspp(at_16) * torch.sigmoid(self.aspp_gate(at_16.mean((2, 3), keepdim=True)))
        coarse = self.mix_8(_doubled(self.from_16(context)) + self.skip_8(at_8))
        fine = self.mix_4(_doubled(self.from_8(coarse)) + at_4)
        return F.pixel_shuffle(self.objects(fine), _CELL_PX), self.classes(coarse)
