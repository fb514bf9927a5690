import io
import math

import numpy as np
import pytest
from PIL import Image

from shiftune.reporting.loss_plot import loss_plot

BLUE = (0x1F, 0x77, 0xB4)


def pixels(history):
    return np.asarray(Image.open(io.BytesIO(loss_plot(history, "complete"))).convert("RGB"))


def test_a_falling_loss_is_drawn_falling():
    history = [{"step": step, "label_loss": 2 - step / 100} for step in range(10, 200, 10)]
    rows, columns = np.nonzero((pixels(history)[:, :520] == BLUE).all(axis=2))
    assert np.corrcoef(rows, columns)[0, 1] > 0.99


@pytest.mark.parametrize("loss", [math.nan, math.inf, 3e38, 0, -1, 1e-40])
def test_any_loss_can_be_drawn(loss):
    assert pixels([{"step": 1, "label_loss": loss, "alpha": 0}]).shape == (400, 800, 3)
