"""From a spec to prepared data and a search space. Bad input is refused here, before any trial."""

from dataclasses import dataclass, replace
from typing import Any

from shiftune.space import Candidate, Space
from shiftune.spec import Spec
from shiftune_models.assembly import build_method
from shiftune_models.config import Config, DataConfig, ModelConfig, Origin, TrainConfig
from shiftune_models.data.domains import Domains, prepare_source, prepare_target
from shiftune_models.data.readers import open_samples
from shiftune_models.data.store import ArrayStore
from shiftune_models.nets.catalogue import default_backbone, find_backbone, input_shape
from shiftune_models.runtime import RandomStream, choose_device
from shiftune_models.scoring import SCORE_NAME


@dataclass(frozen=True)
class Plan:
    spec: Spec
    space: Space
    template: Config  # what every trial's config shares
    domains: Domains

    def config(self, candidate: Candidate, number: int) -> Config:
        origin = Origin(self.spec.name, number)
        return replace(self.template, method=candidate.method, params=candidate.params, origin=origin)

    def identity(self) -> dict[str, Any]:
        """What has to stay the same for trials to be compared, and so for a search to be continued."""
        data, model, train = self.template.data, self.template.model, self.template.train
        return {
            **{f"the {role} data": found for role, found in data.hashes.items()},
            "data.validation_fraction": data.validation_fraction,
            "model.backbone": model.backbone,
            "the input shape": list(model.input_shape),
            "train.steps": train.steps,
            "train.batch_size": train.batch_size,
            "train.precision": train.precision,
            "search.seed": train.seed,
            "search.stopping.rungs": self.spec.search.stopping.rungs,
            "the score": SCORE_NAME,
            "method": list(self.space.methods),
            **{f"search.space.{name}": values for name, values in self.space.describe().items()},
        }


def make_plan(spec: Spec, store: ArrayStore) -> tuple[Plan, list[str]]:
    """The plan, and the ids of the target's rows. Those can hold class names, so the plan leaves them out."""
    source, target = open_samples(spec.data.source, "source"), open_samples(spec.data.target, "target")
    shapes = [source.natural_shape(), target.natural_shape()]
    backbone = spec.model.backbone or default_backbone(shapes)
    shape = input_shape(backbone, shapes, spec.model.image_size)
    space = Space(spec.method, backbone, spec.search.space)
    labelled = prepare_source(source, shape, store, spec.data.validation_fraction)
    unlabelled, target_ids = prepare_target(target, shape, store)
    domains = Domains(labelled, unlabelled)
    template = Config(
        method=space.methods[0],
        data=DataConfig(
            str(spec.data.source), str(spec.data.target), spec.data.validation_fraction, domains.hashes()
        ),
        model=ModelConfig(backbone, shape),
        train=TrainConfig(
            steps=spec.train.steps or find_backbone(backbone).steps,
            batch_size=spec.train.batch_size,
            seed=spec.search.seed,
            precision=spec.train.precision,
            threads=max(int(spec.resources.cpus_per_trial), 1),
        ),
    )
    plan = Plan(spec, space, template, domains)
    with RandomStream(0, choose_device("cpu")).active():
        for candidate in space.variants():
            build_method(plan.config(candidate, 0), len(labelled.classes))
    return plan, target_ids
