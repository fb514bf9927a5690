"""Temporary: the old members of InputKind, until every user has moved."""

# mypy: ignore-errors
# ruff: noqa
from shiftune_models.configuration.typed import to_document
from shiftune_models.errors import InputError
from shiftune_models.inputs.base import *
from shiftune_models.inputs.vectors import arrays, kind as vectors


class OldKind(Reader, Encoding, Networks, Views, Memory):
    augmentations, milder = {}, {}
    is_heavy = is_flat = holds_causes = has_thumbnails = False
    gains_from_gpu = property(lambda self: self.is_heavy)
    suits_simple_learners = property(lambda self: self.is_flat)
    are_measurements = property(lambda self: self.holds_causes)
    harm_test = staticmethod(Augmentations().harm_test)
    covering_rows = None

    def fit(self, *given):
        return self.fit_encoding(*given)

    def drift_indicators(self, *given):
        return self.gauges(*given)

    def gauges(self, *given):
        return Views.drift_indicators(self, *given)


class ArrayKind(OldKind, arrays.ArrayEncoding):
    pass


class Vectors(OldKind):
    is_flat = holds_causes = True
    backbones = vectors.VectorNetworks.backbones

    def read(self, found, data): ...

    def contents(self, shape): ...


arrays.ArrayKind, vectors.Vectors = ArrayKind, Vectors


class OldLibrary(Library):
    kept, freezes_by_default = ("checked", "counts", "as_published"), True

    def __init__(self, old):
        self.old = old

    def describe(self, name, kept):
        found = self.old.architecture(name)
        return found | {key: x for key, x in kept.items() if key in found and key != "checked"}

    def fetch(self, model):
        return self.old.fetch(model)

    def body(self, model):
        return self.old.body(model)

    def encoder(self, model, weights):
        return self.old.encoder(model, weights)


def _adapted(name):
    import importlib

    module = importlib.import_module(f"shiftune_models.inputs.{name}.kind")
    if hasattr(module, name.upper()):
        return getattr(module, name.upper())
    old = getattr(module, name.title())()
    return InputKind(
        name,
        old,
        old,
        old,
        old,
        old,
        Augmentations(old.augmentations, old.milder, old.harm_test),
        OldLibrary(old) if name == "text" else None,
        thumbnail=old.as_image if old.has_thumbnails else None,
        covering_rows=old.covering_rows,
    )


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
TABLES, SERIES, TEXT = map(_adapted, ("tables", "series", "text"))
