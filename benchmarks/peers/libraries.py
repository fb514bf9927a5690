"""A contender of step.py: DANN in skada or in pytorch-adapt, on random images in memory."""

import ctypes
import sys
import warnings

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from peers import plain
from peers.turns import STEPS, Turns

BATCH = 64
_ROWS = BATCH * STEPS * 5  # an epoch ends with a turn


def in_skada(network, source, labels, target):
    from skada.deep import DANN
    from skorch.callbacks import Callback

    class Critic(nn.Sequential):
        def forward(self, features):
            return super().forward(plain.Reversal.apply(features, 1.0)).sigmoid()

    class Timing(Callback):
        def on_batch_end(self, net, **batch):
            turns.step_done()

    turns = Turns()
    DANN(
        network,
        layer_name="features",
        domain_classifier=Critic(*plain.discriminator(network.width)),
        batch_size=BATCH,
        max_epochs=10_000,
        train_split=None,
        lr=0.01,
        optimizer__momentum=0.9,
        optimizer__weight_decay=5e-4,
        callbacks=[Timing()],
        verbose=0,
    ).fit(
        torch.cat([source, target]).numpy(),
        np.concatenate([labels, np.full(_ROWS, -1)]),
        sample_domain=np.repeat([1, -1], _ROWS),
    )


def in_pytorch_adapt(network, source, labels, target):
    from pytorch_adapt.datasets import CombinedSourceAndTargetDataset, SourceDataset, TargetDataset
    from pytorch_adapt.hooks import DANNHook

    models = {"G": network.features, "C": network.head, "D": plain.discriminator(network.width)}
    hook, turns = DANNHook([plain.sgd(model) for model in models.values()]), Turns()
    both = CombinedSourceAndTargetDataset(SourceDataset(TensorDataset(source, labels)), TargetDataset(target))
    while True:
        for data in DataLoader(both, BATCH, shuffle=True, drop_last=True):
            hook({**models, **data})
            turns.step_done()


def main(library, name, batch_norm, allocator):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    if allocator == "tuned":  # as shiftune's workers do
        for option in (-1, -3):
            ctypes.CDLL(None).mallopt(option, 2**29)
    source, target = torch.rand(2, _ROWS, plain.NETWORKS[name][0][0], 28, 28)
    run = {"skada": in_skada, "pytorch-adapt": in_pytorch_adapt}[library]
    run(plain.small_network(name, batch_norm != "none"), source, torch.arange(_ROWS) % plain.CLASSES, target)


if __name__ == "__main__":
    main(*sys.argv[1:])
