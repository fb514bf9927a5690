"""The specs of small searches, which between them fill every part of the report."""

import numpy as np

import toys
from dense_toys import dense_spec
from label_toys import write_faults

MARKUP = "<img src=x onerror=alert(1)>"
COLUMN, CLASS = f"{MARKUP} & a column's name that is far too long for a phone", "</script><b>bad</b>"

LOOP = """
import numpy as np, torch
from torch import nn

def train(run):
    x, y = (torch.as_tensor(part) for part in np.load(SOURCE).values())
    activation = nn.ReLU() if run.params["bend"] == "plain" else nn.Tanh()
    model = nn.Sequential(nn.Linear(8, 16), activation, nn.Linear(16, 3))
    adapter = run.adapt(model, "1", validation=(x[:100], y[:100]), steps=20)
    optimizer = torch.optim.Adam([*model.parameters(), *adapter.parameters()], run.params["lr"])
    for _ in range(20):
        rows = torch.randint(100, len(x), (32,))
        loss = adapter(nn.functional.cross_entropy(model(x[rows]), y[rows]))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return model
"""


def classes(folder):
    def marked(*given):
        table = toys.readings(*given).rename(columns={"heat": COLUMN}).replace("=bad", CLASS)
        return table.assign(id=[f"<i>{n}</i>" for n in table.index])

    search = {"trials": 14, "stopping": {"warmup_steps": 2, "min_peers": 1, "probe_accuracy": 1}}
    places = toys.write_tables(folder, 120, make=marked)
    return toys.spec_for(places, method=None, steps=30, data_keys={"id_column": "id"}, search=search)


def regression(folder):
    """The target's labels have moved far beyond the source's."""

    def moved(count, seed, shifted=False):
        x, y = toys.amounts(count, seed, shifted)
        return x + 3 * shifted * np.eye(4, dtype=np.float32)[0], y + 50_000 * shifted

    space = {"lr": {"low": 1e-6, "high": 9e-5, "log": True}}
    return toys.spec_for(toys.write_domains(folder, moved, 100), steps=4, search={"space": space})


def function(folder):
    places = toys.write_domains(folder, toys.blobs, 200)
    (folder / "reported_loop.py").write_text(LOOP.replace("SOURCE", repr(places["source"])))
    space = {"lr": {"low": 0.003, "high": 0.02, "log": True}, "bend": {"choices": ["plain", MARKUP]}}
    return {
        "name": "toy",
        "function": "reported_loop:train",
        "code": [str(folder / "reported_loop.py")],
        "data": {"target": places["target"]},
        "method": "dann",
        "search": {"trials": 5, "baselines": 1, "baseline_seeds": 1, "space": space},
    }


def text(folder):
    def marked(*given):
        table = toys.reviews(*given)
        return table.assign(review=table["review"] + f" {MARKUP}")

    places, keys = toys.write_tables(folder, 120, make=marked), {"text_column": "review"}
    return toys.spec_for(places, method=None, data_keys=keys, model={"backbone": "tfidf"})


def photos(folder):
    return toys.spec_for(toys.write_photos(folder), model={"image_size": 16}, search={"trials": 1})


SPECS = {
    "classes": classes,
    "regression": regression,
    "multilabel": lambda folder: toys.spec_for(write_faults(folder, 120), steps=20),
    "segmentation": lambda folder: dense_spec("segmentation", steps=20, trials=1, baselines=1),
    "detection": lambda folder: dense_spec("detection", steps=30, trials=1, baselines=1),
    "function": function,
    "text": text,
    "photos": photos,
}
