"""Small networks that train from scratch."""

from torch import Tensor, nn
from torch.nn import functional

from shiftune_models.arrays import Shape
from shiftune_models.configuration.recipe import Recipe
from shiftune_models.nets.backbone import FEATURE_WIDTH, Stages, dense
from shiftune_models.nets.normalisation import batch_norm


def _convolution(
    inputs: int, outputs: int, recipe: Recipe, pool: nn.Module, size: int, padding: int
) -> nn.Module:
    # Pooling first leaves a quarter of the values to normalise and rectify.
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, padding=padding),
        pool,
        batch_norm(recipe.batch_norm, outputs, True),
        nn.ReLU(),
    )


class _PooledConvolution(nn.Conv2d):
    """A 5 x 5 convolution and 2 x 2 pooling. The bias is added last, to a quarter of the values."""

    bias: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 5)

    def forward(self, inputs: Tensor) -> Tensor:
        pooled = functional.max_pool2d(functional.conv2d(inputs, self.weight), 2)
        return pooled + self.bias.to(pooled.dtype)[:, None, None]


def _two_convolutions(
    shape: Shape, recipe: Recipe, first: int, second: int
) -> tuple[dict[str, nn.Module], int]:
    """The stages, and how many values they give."""
    channels, height, width = shape
    stages: dict[str, nn.Module] = {
        name: nn.Sequential(
            _PooledConvolution(inputs, outputs), batch_norm(recipe.batch_norm, outputs, True), nn.ReLU()
        )
        for name, inputs, outputs in (("conv1", channels, first), ("conv2", first, second))
    }
    return stages, second * (((height - 4) // 2 - 4) // 2) * (((width - 4) // 2 - 4) // 2)


def digits(shape: Shape, recipe: Recipe) -> Stages:
    """After Ganin et al.'s MNIST network: narrower convolutions, and one wider dense layer."""
    stages, values = _two_convolutions(shape, recipe, 16, 32)
    return Stages(stages | {"features": dense(values, FEATURE_WIDTH, recipe)})


def dann_mnist(shape: Shape, recipe: Recipe) -> Stages:
    """Ganin et al.'s MNIST network. Their discriminator reads `conv2`."""
    stages, values = _two_convolutions(shape, recipe, 32, 48)
    return Stages(stages | {"hidden": dense(values, 100, recipe), "features": dense(100, 100, recipe)})


def dann_svhn(shape: Shape, recipe: Recipe) -> Stages:
    """Ganin et al.'s SVHN network. Their discriminator reads `conv3`."""
    channels, height, width = shape
    positions = (((height - 1) // 2 - 1) // 2) * (((width - 1) // 2 - 1) // 2)
    return Stages(
        {
            "conv1": _convolution(channels, 64, recipe, nn.MaxPool2d(3, 2), 5, 2),
            "conv2": _convolution(64, 64, recipe, nn.MaxPool2d(3, 2), 5, 2),
            "conv3": _convolution(64, 128, recipe, nn.Identity(), 5, 2),
            "hidden": dense(128 * positions, 3072, recipe),
            "features": dense(3072, 2048, recipe),
        }
    )


def vgg9(shape: Shape, recipe: Recipe, width: int = 64) -> Stages:
    """Eight 3 x 3 convolutions in five pooled stages; the label head is the ninth layer."""
    stages: dict[str, nn.Module] = {}
    channels = shape[0]
    for number, (factor, depth) in enumerate([(1, 1), (2, 1), (4, 2), (8, 2), (8, 2)], 1):
        pools = [*(nn.Identity() for _ in range(depth - 1)), nn.MaxPool2d(2)]
        inputs = [channels] + [factor * width] * (depth - 1)
        channels = factor * width
        stages[f"stage{number}"] = nn.Sequential(
            *(
                _convolution(count, channels, recipe, pool, 3, 1)
                for count, pool in zip(inputs, pools, strict=True)
            )
        )
    return Stages(stages | {"features": nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())})
