"""Production is the same function, with no Ray, Optuna or MLflow."""

import torch
from my_training import MyNet, train
from safetensors.torch import load_file

from shiftune_models import Run

torch.set_num_threads(1)  # as in a trial, so that the weights are the same bit for bit
trained = train(Run.load("best.yaml"))

pulled = MyNet()
pulled.load_state_dict(load_file("model/weights.safetensors"))
is_same = all(torch.equal(x.cpu(), pulled.state_dict()[name]) for name, x in trained.state_dict().items())
print(f"The weights are the winning trial's: {is_same}")
