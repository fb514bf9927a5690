import pytest
import torch

from shiftune_models.nets import devices

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.mark.parametrize(
    ("card", "fits"), [((6, 1), False), ((7, 0), False), ((7, 5), True), ((8, 9), True), ((13, 0), True)]
)
def test_a_card_below_the_build_is_named(card, fits):
    cause = devices.why_unsupported(card, CUDA_13)
    assert cause is None if fits else f"The GPU is sm_{card[0]}{card[1]}" in cause


def test_a_device_is_tested_against_the_cpu(monkeypatch):
    assert devices.device_fault(torch.device("cpu")) is None
    assert "meta" in devices.device_fault(torch.device("meta"))
    errors, convolve = iter([torch.nan, 1, 1.1, 1]), torch.conv2d
    monkeypatch.setattr(devices.functional, "conv2d", lambda *given: convolve(*given) * next(errors))
    assert [devices.device_fault(torch.device("cpu")) for _ in range(2)] == ["It computes wrong numbers."] * 2


def test_an_old_card_beside_a_good_one_leaves_the_good_one_in_use(monkeypatch):
    cards = [(6, 1), (8, 6)]
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", cards.__len__)
    monkeypatch.setattr(torch.cuda, "get_device_capability", cards.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80"])
    assert (devices.why_no_gpu(), devices.find_gpu()) == (None, torch.device("cuda", 1))
    cards.pop()
    assert "The GPU is sm_61" in devices.why_no_gpu() and devices.find_gpu() is None
