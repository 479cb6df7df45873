"""Lite R-ASPP on MobileNetV3-Small, given the reference beside the frame, with a fine-scale head."""

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

BACKBONE = "mobilenetv3_small_100.lamb_in1k"


def _unit(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _doubled(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2.0, mode="bilinear")


class Segmenter(nn.Module):
    def __init__(self, pretrained: bool = False) -> None:
        super().__init__()
        trunk = timm.create_model(BACKBONE, pretrained=pretrained)
        self.stem = nn.Conv2d(9, 16, 3, 2, 1, bias=False)
        with torch.no_grad():
            self.stem.weight[:, :3] = trunk.get_parameter("conv_stem.weight")
        self.stem_norm = trunk.get_submodule("bn1")
        self.stages = nn.ModuleList(trunk.get_submodule(f"blocks.{index}") for index in range(4))
        self.aspp = _unit(48, 64, 1)
        self.aspp_gate = nn.Conv2d(48, 64, 1)
        self.from_16 = nn.Conv2d(64, 32, 1)
        self.skip_8 = _unit(24, 32, 1)
        self.mix_8 = _unit(32, 32, 3)
        self.classes = nn.Conv2d(32, 3, 1)
        self.from_8 = nn.Conv2d(32, 16, 1)
        self.skip_4 = _unit(16, 16, 1)
        self.mix_4 = _unit(16, 16, 3)
        self.fine = _unit(9, 16, 3, 2)
        self.mix_2 = _unit(16, 16, 3)
        self.objects = nn.Conv2d(16, 4, 1)

    def forward(self, frame: Tensor, reference: Tensor) -> tuple[Tensor, Tensor]:
        """Takes [n, y, x, RGB] uint8, with sides that are multiples of 16.

        Returns object logits [n, 1, y, x], and logits of person, vehicle and other [n, 3, y/8, x/8].
        """
        now, before = (image.permute(0, 3, 1, 2).float() for image in (frame, reference))
        change = (now - before) * (1 / 32)
        # The stem and the fine head as one convolution, in threes: ONNX Runtime has no fast kernel for 9 channels.
        weights = torch.cat([self.stem.weight, self.fine.get_parameter("0.weight")])
        colour, signed, absolute = (
            F.conv2d(planes, weights[:, at : at + 3], None, 2, 1)
            for at, planes in ((0, now * (1 / 58) - 2), (3, change), (6, change.abs()))
        )
        first = colour + signed + absolute
        at_4 = self.stages[0](self.stem_norm(first[:, :16]))
        at_8 = self.stages[1](at_4)
        at_16 = self.stages[3](self.stages[2](at_8))
        context = self.aspp(at_16) * torch.sigmoid(self.aspp_gate(at_16.mean((2, 3), keepdim=True)))
        coarse = self.mix_8(_doubled(self.from_16(context)) + self.skip_8(at_8))
        middle = self.mix_4(_doubled(self.from_8(coarse)) + self.skip_4(at_4))
        fine = self.mix_2(_doubled(middle) + self.fine[1:](first[:, 16:]))
        return F.pixel_shuffle(self.objects(fine), 2), self.classes(coarse)
