"""Torch definitions of the zoo's models that transformers cannot load as they are."""

import re
from itertools import pairwise

import torch
from torch import Tensor, nn


def mlp(features: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(features, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 1)
    )


def _convolution(
    inputs: int,
    outputs: int,
    kernel: int,
    activation: type[nn.Module] = nn.ReLU,
    stride: int = 1,
    groups: int = 1,
) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
        activation(),
    )


class SqueezeExcitation(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        squeezed = -(-channels // 32) * 8
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(channels, squeezed, 1),
            nn.ReLU(),
            nn.Conv2d(squeezed, channels, 1),
            nn.Hardsigmoid(),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(x)


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def mobilenet_v3() -> nn.Module:
    """MobileNetV3-Large (Howard et al., 2019)."""
    relu, swish = nn.ReLU, nn.Hardswish
    layers = [_convolution(3, 16, 3, swish, stride=2)]
    inputs = 16
    for kernel, expanded, outputs, gated, activation, stride in [
        (3, 16, 16, False, relu, 1),
        (3, 64, 24, False, relu, 2),
        (3, 72, 24, False, relu, 1),
        (5, 72, 40, True, relu, 2),
        (5, 120, 40, True, relu, 1),
        (5, 120, 40, True, relu, 1),
        (3, 240, 80, False, swish, 2),
        (3, 200, 80, False, swish, 1),
        (3, 184, 80, False, swish, 1),
        (3, 184, 80, False, swish, 1),
        (3, 480, 112, True, swish, 1),
        (3, 672, 112, True, swish, 1),
        (5, 672, 160, True, swish, 2),
        (5, 960, 160, True, swish, 1),
        (5, 960, 160, True, swish, 1),
    ]:
        block = [_convolution(inputs, expanded, 1, activation)] if expanded != inputs else []
        block.append(_convolution(expanded, expanded, kernel, activation, stride, expanded))
        if gated:
            block.append(SqueezeExcitation(expanded))
        block.append(_convolution(expanded, outputs, 1, nn.Identity))
        layers.append((Residual if stride == 1 and inputs == outputs else nn.Sequential)(*block))
        inputs = outputs
    return nn.Sequential(
        *layers,
        _convolution(inputs, 960, 1, swish),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(960, 1280),
        swish(),
        nn.Linear(1280, 1000),
    )


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = [32, 64, 128, 256]
        rising = list(pairwise(reversed(widths)))
        self.down = nn.ModuleList(self._pair(*sizes) for sizes in pairwise([3, *widths]))
        self.up = nn.ModuleList(nn.ConvTranspose2d(*sizes, 2, 2) for sizes in rising)
        self.merge = nn.ModuleList(self._pair(*sizes) for sizes in rising)
        self.head = nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def _pair(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(_convolution(inputs, outputs, 3), _convolution(outputs, outputs, 3))

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for level, down in enumerate(self.down):
            x = down(nn.functional.max_pool2d(x, 2) if level else x)
            skips.append(x)
        for up, merge, skip in zip(self.up, self.merge, skips[-2::-1], strict=True):
            x = merge(torch.cat([skip, up(x)], 1))
        return self.head(x)


def convolution_3d() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([3, 32, 64, 128, 256]):
        layers += [
            nn.Conv3d(inputs, outputs, 3, padding=1),
            nn.BatchNorm3d(outputs),
            nn.ReLU(),
            nn.MaxPool3d(2),
        ]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(256, 101))


class BidirectionalLSTM(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(128, 256, num_layers=2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(512, 16)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.lstm(x)[0])


def detr() -> nn.Module:
    """facebook/detr-resnet-50, with its timm backbone's weights in transformers' own ResNet."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    parts = {"conv": "convolution", "bn": "normalization", "0": "convolution", "1": "normalization"}

    def renamed(key: str) -> str:
        key = re.sub(r"model\.(conv|bn)1", lambda m: f"model.embedder.embedder.{parts[m[1]]}", key)
        key = re.sub(r"layer(\d)", lambda m: f"encoder.stages.{int(m[1]) - 1}.layers", key)
        key = re.sub(r"(conv|bn)(\d)", lambda m: f"layer.{int(m[2]) - 1}.{parts[m[1]]}", key)
        return re.sub(r"downsample\.(\d)", lambda m: f"shortcut.{parts[m[1]]}", key)

    weights = load_file(hf_hub_download("facebook/detr-resnet-50", "model.safetensors"))
    model, loading = DetrForObjectDetection.from_pretrained(
        None,
        config=DetrConfig(backbone_config=ResNetConfig(out_features=["stage4"]), num_labels=91),
        state_dict={renamed(key): value for key, value in weights.items()},
        output_loading_info=True,
    )
    if loading["missing_keys"]:
        raise ValueError(f"DETR's weights lack {sorted(loading['missing_keys'])[:3]}")
    return model


class NamedOutputs(nn.Module):
    """A transformers model with positional inputs and a tuple of outputs."""

    def __init__(self, model: nn.Module, inputs: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        result = self.model(**dict(zip(self.inputs, tensors, strict=True)))
        return tuple(result[name] for name in self.outputs)


def settle_normalisation(model: nn.Module, *sample: Tensor) -> None:
    """Give BatchNorm real statistics: without them random weights let the signal die out."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d | nn.BatchNorm3d):
            layer.momentum = 1.0
    with torch.no_grad():
        model.train()(*sample)
