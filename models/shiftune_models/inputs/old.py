"""Temporary: the old members of InputKind, until every user has moved."""

# mypy: ignore-errors
# ruff: noqa
from shiftune_models.configuration.typed import to_document
from shiftune_models.errors import InputError
from shiftune_models.inputs.base import *
from shiftune_models.inputs.base import InputKind


def _old_member(kind, name):
    from shiftune_models import inputs
    from shiftune_models.inputs import networks

    def refuse(*given):
        raise InputError(f"A teacher teaches spatial feature maps, and {kind.name} have none.")

    special = {
        "is_heavy": lambda: kind.networks.gains_from_gpu,
        "is_flat": lambda: kind.networks.suits_simple_learners,
        "holds_causes": lambda: kind.views.are_measurements,
        "gauges": lambda: kind.views.drift_indicators,
        "has_thumbnails": lambda: bool(kind.thumbnail),
        "has_feature_maps": lambda: bool(kind.teacher),
        "as_part": lambda: kind.joining.as_part,
        "joins": lambda: bool(kind.joining),
        "prefers_frozen": lambda: bool(kind.library and kind.library.freezes_by_default),
        "fit_encoding": lambda: inputs.fit_encoding,
        "reads_names": lambda: inputs.reads_names,
        "fetch": lambda: networks.fetch_backbone,
        "architecture": lambda: (
            lambda name, old=False: to_document(
                networks._library(ModelConfig(name, (1,), kind=kind.name)).describe(
                    name, {"checked": not old}
                )
            )
        ),
        "usual_backbones": lambda: kind.joining.usual_backbones if kind.joining else lambda *given: [],
    }
    if name in special:
        return special[name]()
    for part in ("reader", "encoding", "networks", "views", "memory", "augmentations", "class_names"):
        if not name.startswith("_") and hasattr(getattr(kind, part), name):
            return getattr(getattr(kind, part), name)
    raise AttributeError(name)


InputKind.__getattr__ = _old_member
Augmentations.get = lambda self, *given: self.transforms.get(*given)
Augmentations.__iter__ = lambda self: iter(self.transforms)
Augmentations.__getitem__ = lambda self, name: self.transforms[name]
