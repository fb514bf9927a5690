"""Searches for a detector that works by night, and writes its boxes as COCO results."""

import shiftune

spec = {
    "name": "fruit",
    "data": {"source": "day", "target": "night"},
    # These keep the example quick. Leave them out for a full search on pretrained backbones.
    "method": "dann",
    "model": {"backbone": "tiny"},
    "train": {"steps": 120},
    "search": {"trials": 1, "baselines": 1},
}

if __name__ == "__main__":
    shiftune.search(spec)
    model = shiftune.pull("fruit", "model")
    shiftune.predict(model, "night", "predictions.json")
    print(shiftune.evaluate(model, "night_answers"))
