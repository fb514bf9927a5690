import pytest
import timm
import torch

from shiftune_models import InputError
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.nets.last_blocks import find_blocks


def found(name, count, side=64, **arguments):
    torch.manual_seed(0)
    model = ModelConfig(name, (3, side, side), last_blocks=count)
    return find_blocks(timm.create_model(name, num_classes=0, **arguments), model)


def test_the_last_blocks_are_those_that_keep_their_shape():
    assert found("resnet18", 1) == (("layer4.1",), (512, 2, 2))
    assert found("test_vit", 2, img_size=64) == (("blocks.4", "blocks.5"), (17, 64))
    assert found("convnext_atto", 2)[0] == ("stages.3.blocks.0", "stages.3.blocks.1")


def test_more_than_there_are_is_refused():
    with pytest.raises(InputError, match="ends in 1 blocks"):
        found("resnet18", 2)
