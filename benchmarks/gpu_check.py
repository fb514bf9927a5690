"""Checks every method, kind of input and task on a GPU, and times a step.

It needs only torch, torchvision and safetensors, except for text and for reading and exporting files.
"""

# ruff: noqa: E402

import argparse
import sys
import tempfile
import time
import traceback
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import product
from unittest.mock import patch

import numpy as np
import safetensors.torch
import torch

import bare

bare.import_training()

from gpu_step import CASES, TINY_CASES, graphs, time_steps
from shiftune_models.configuration.config import TrainConfig
from shiftune_models.configuration.model import ModelConfig
from shiftune_models.data import batches
from shiftune_models.errors import InputError
from shiftune_models.inputs import KINDS, kind_of
from shiftune_models.inputs.networks import build_encoder
from shiftune_models.methods import METHODS
from shiftune_models.nets.devices import choose_device, device_fault
from shiftune_models.nets.runtime import placed
from shiftune_models.training.features import encode_here
from shiftune_models.training.gradient import cuda_graphs
from shiftune_models.training.learner import Illustrated
from shiftune_models.training.preparation import StoredTeacher
from shiftune_models.training.resolution import settings_for
from synthetic import Synthetic, assert_same_outputs

CPU = torch.device("cpu")
TERMS = {"lambda_mcc": 1.0, "lambda_self_training": 1.0, "self_training_threshold": 0.0}
STEADY = {"dropout": 0.0, "augmentation": "none", "jitter": 0.0}  # devices draw other random numbers
_PLAIN_TASKS = ("classification", "regression")  # The others are checked from files.
_TOLERANCE = 0.03  # a GPU sums in another order at each run, and training makes that grow
_LAST_START, _TIMING_SECONDS = 1020, 45  # which leave the whole within twenty minutes


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=_TOLERANCE, atol=_TOLERANCE, equal_nan=False)


def assert_same_losses(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        for name in (name for name in theirs.curves if name.endswith("_loss")):
            assert_close(ours.curves[name], theirs.curves[name])


class Case:
    """One method on one network. Each of its checks raises where it fails."""

    def __init__(self, data, method, params, device, is_tiny, prepared=None):
        self.data, self.method, self.params, self.device = data, method, params, device
        self.prepared, self.is_tiny = prepared, is_tiny
        self.short = TrainConfig(2 if is_tiny else 12, batch_size=4 if is_tiny else 32, precision="fp32")

    def trainer(self, params=STEADY, device=None, **train):
        slow = {"lr": 1e-4 if "optimizer" in self.params else 1e-3}  # so that rounding stays small
        known = settings_for(self.method, self.data.model)
        params = {name: value for name, value in params.items() if name in known}
        params = self.params | (slow if train.get("precision") != "auto" else {}) | params
        train = replace(self.short, **train)
        return self.data.trainer(self.method, train, device or self.device, params, self.prepared)

    def checks(self):
        found = {"as on the CPU": self.agrees, "checkpoint": self.resumes, "learns": self.learns}
        model = self.data.model
        is_small = kind_of(model).networks.learner(model) == "gradient" and (
            model.frozen or model.is_built_in
        )
        is_captured = vars(METHODS[self.method]).get("replayable") and is_small
        if self.device.type == "cuda" and is_captured:
            found["CUDA graph"] = self.replays
        if self.device.type == "cuda" and vars(METHODS[self.method]).get("replayable"):
            found["never waits"] = self.never_waits
        return found

    def agrees(self):
        """In its losses, in how far its weights move, and in what its stored model predicts."""
        ours, theirs = self.trainer(), self.trainer(device=CPU)
        start = _weights(theirs)
        assert_same_losses(list(ours.run()), list(theirs.run()))
        assert (_weights(ours) - _weights(theirs)).norm() <= 0.25 * (_weights(theirs) - start).norm()
        samples = self.data.store.open((self.prepared or self.data.prepared()).domains.labelled.digest)[:8]
        expected = ours.model.infer(samples).outputs
        for device in {CPU, self.device}:
            stored = ours.model.load(ours.config, ours.task, ours.model.weights(), device)
            assert_same_outputs(ours.task, stored.infer(samples).outputs, expected, _TOLERANCE, _TOLERANCE)
        if isinstance(ours, Illustrated):
            ours.pictures()

    def resumes(self):
        """With dropout and augmentation, so that the device's random stream has to be restored too."""
        whole, resumed = self.trainer({}), self.trainer({})
        reports = whole.run()
        for _ in range(self.short.steps // 2):
            next(reports)
        resumed.restore(whole.checkpoint())
        assert_same_losses(list(resumed.run()), list(reports))

    def learns(self):
        """As a search runs it: in the device's own precision, with dropout and augmentation."""
        reports = list(self.trainer({}, steps=1 if self.is_tiny else 100, precision="auto").run())
        losses = [report.curves["label_loss"] for report in reports]
        assert all(report.finite for report in reports), losses
        assert self.is_tiny or min(losses) < losses[0] - 0.1 * abs(losses[0]), losses

    def replays(self):
        expected, captured, capture = list(self.trainer().run()), [], cuda_graphs.capture

        def counted(work):
            captured.append(capture(work))
            return captured[-1]

        with graphs(True), patch.object(cuda_graphs, "capture", counted):
            assert_same_losses(list(self.trainer().run()), expected)
            assert captured, "No graph was captured."
            self.resumes()
            self.learns()

    def never_waits(self):
        trainer = self.trainer({}, steps=100)
        list(zip(range(10), trainer.run(), strict=False))  # past the warm-ups
        torch.cuda.set_sync_debug_mode("error")
        try:
            for _ in range(5):
                trainer.step()
        finally:
            torch.cuda.set_sync_debug_mode("default")

    def streams(self):
        """Data that has no room on the device."""
        expected = list(self.trainer().run())
        with patch.object(batches, "_gpu_share", 0):
            assert_same_losses(list(self.trainer().run()), expected)


def _weights(trainer):
    stored = safetensors.torch.load(trainer.model.weights())
    learnt = [stored[name] for name in sorted(stored) if name.endswith(("weight", "bias"))]
    return torch.cat([weight.flatten() for weight in learnt])


def checks(folder, device, is_tiny):
    """Each check's name and function."""
    rows, library = (20, "torchvision/shufflenet_v2_x0_5") if is_tiny else (640, "torchvision/resnet18")
    digits = Synthetic(folder, ModelConfig("digits", (3, 16, 16) if is_tiny else (3, 32, 32)), rows)
    tuned = Synthetic(folder, ModelConfig(library, (3, 72, 72)), rows)
    frozen = Synthetic(folder, replace(tuned.model, frozen=True), rows)
    blocks = Synthetic(folder, ModelConfig(library, (3, 72, 72), last_blocks=1), rows)
    teachers = (StoredTeacher("teacher", frozen.model, frozen.weights),)

    def case(data, method, params, prepared=None):
        return Case(data, method, params, device, is_tiny, prepared)

    def encoder(data):
        return build_encoder(data.model, data.store.open(data.weights).tobytes())

    def encodes():
        """To more digits than TF32 keeps."""
        found, expected = (placed(encoder(frozen), x).encode(frozen.source[:8]) for x in (device, CPU))
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * abs(expected).max())

    yield "frozen features, as on the CPU", encodes
    yield "dann, streamed", case(digits, "dann", {}).streams
    series = ModelConfig(next(iter(KINDS["series"].networks.backbones)), (3, 48))
    for data in (digits, Synthetic(folder, series, rows)):
        for name in kind_of(data.model).augmentations.transforms:
            yield f"{data.model.backbone}, with {name}", case(data, "dann", {"augmentation": name}).resumes
    on_device = [name for name, method in METHODS.items() if method.learner == "gradient"]
    cases = {name: case(digits, name, {}, digits.prepared(name, teachers)) for name in on_device}
    cases["dann with AdamW and added terms"] = case(digits, "dann", TERMS | {"optimizer": "adamw"})
    cases["dsn with mmd"] = case(digits, "dsn", {"similarity": "mmd", "batch_norm": "joint"})
    cases[f"dsn on {library}"] = case(tuned, "dsn", {"backbone_lr_scale": 0.1})
    for name, data in (("frozen features", frozen), ("last blocks", blocks)):
        cases[f"cdan on {name}"] = case(
            data, "cdan", {}, encode_here(data.prepared(), encoder(data), data.store)
        )
    for model, task in product((digits.model, series, ModelConfig("mlp", (16,))), _PLAIN_TASKS):
        data = Synthetic(folder, model, rows, task)
        for method in ("dann", "dan", "dsn"):
            if not (model is digits.model and task == "classification"):  # those are above
                cases[f"{method}, {task} of {kind_of(model).name}"] = case(data, method, {})
    for name, each in cases.items():
        yield from ((f"{name}, {what}", check) for what, check in each.checks().items())


def file_checks(folder, device, is_tiny):
    """Each kind and task, from a user's files to an export."""
    from gpu_files import FromFiles, tasks_of, variants

    cases = [(name, *own, task) for name, own in variants(folder).items() for task in tasks_of(own[0])]
    for name, kind, choices, task in cases:
        data = FromFiles(f"{folder}/{name} {task}", kind, choices, task, 100 if is_tiny else 640)
        case = Case(data, "dann", {}, device, is_tiny)
        found = case.checks() | {"ships": partial(data.ships, case.short, device, exports=not is_tiny)}
        yield from ((f"{name} from files, {task}, {what}", check) for what, check in found.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, mps or cpu")
    parser.add_argument("--compile", action="store_true", help="also time torch.compile, which takes longer")
    parser.add_argument("--tiny", action="store_true", help="a few steps of each, to see that it runs")
    options, started, failed = parser.parse_args(), time.monotonic(), []
    try:
        device = choose_device(options.device)
    except InputError as error:
        sys.exit(str(error))
    if fault := device_fault(device):
        sys.exit(f"The device {device} fails its first test. {fault}")
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    print(torch.cuda.get_device_name() if device.type == "cuda" else device, "torch", torch.__version__)

    def attempt(name, check):
        begun, lines = time.monotonic(), []
        try:
            if begun - started > _LAST_START:
                raise TimeoutError("There was no time left to start it.")
            lines = check() or []
        except Exception:
            failed.append(name)
            lines = [traceback.format_exc()]
        verdict = "FAILED" if name in failed else "ok"
        print(f"{verdict:6} {name} ({time.monotonic() - begun:.1f} s)", *lines, sep="\n", flush=True)

    with tempfile.TemporaryDirectory() as folder, graphs(False):
        for name, check in checks(folder, device, options.tiny):
            attempt(name, check)
        if all(map(find_spec, ("pandas", "transformers", "onnxruntime"))):
            for name, check in file_checks(folder, device, options.tiny):
                attempt(name, check)
        else:
            print("Text, files and exports are not checked, since shiftune is not installed.")
        torch.backends.cudnn.benchmark = True  # for the plain loop too
        for name, case in (TINY_CASES if options.tiny else CASES).items():
            seconds = 0 if options.tiny else _TIMING_SECONDS
            attempt(f"timing {name}", partial(time_steps, name, *case, device, seconds, options.compile))
    print(f"{len(failed)} failed, in {time.monotonic() - started:.0f} s.", *failed, sep="\n")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
