import pytest
import torch
from torch.nn import functional

from shiftune_models.nets import small, winograd
from shiftune_models.recipe import Recipe


def drawn(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


def value_and_gradients(convolve, inputs, weight):
    inputs, weight = inputs.clone().requires_grad_(), weight.clone().requires_grad_()
    outputs = convolve(inputs, weight)
    return outputs, *torch.autograd.grad(outputs, [inputs, weight], drawn(*outputs.shape).to(outputs.dtype))


@pytest.mark.parametrize("side", range(5, 15))
def test_it_is_the_convolution_at_every_side(side):
    given = drawn(3, 16, side, side), drawn(7, 16, 5, 5)
    torch.testing.assert_close(
        value_and_gradients(winograd.convolve, *given), value_and_gradients(functional.conv2d, *given)
    )


def test_in_float32_it_keeps_four_digits():
    given = drawn(16, 32, 12, 12), drawn(48, 32, 5, 5)
    found = value_and_gradients(winograd.convolve, *(each.float() for each in given))
    for ours, exact in zip(found, value_and_gradients(functional.conv2d, *given), strict=True):
        assert (ours - exact).abs().max() < 1e-4 * exact.abs().max()


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("size", [(28, 28), (32, 32), (28, 20), (48, 48)])
def test_the_digit_network_is_convolution_pooling_and_relu(size, training):
    network = small.digits((1, *size), Recipe(batch_norm="none")).double().train(training)
    expected = images = drawn(2, 1, *size)
    for layer in (network["conv1"][0], network["conv2"][0]):
        expected = functional.max_pool2d(functional.conv2d(expected, layer.weight, layer.bias).relu(), 2)
    torch.testing.assert_close(network(images)["conv2"], expected)
