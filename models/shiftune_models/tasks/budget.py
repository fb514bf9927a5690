"""How much a search does where its spec is silent. That depends on what one sample costs."""

import math
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Budget:
    """The defaults suit thousands of cheap rows."""

    counts: dict[str, int] = field(default_factory=dict)  # replaces the spec's, such as `search.trials`
    varies_seeds: bool = False  # So few trials are mixed that each needs a seed of its own.
    rungs: tuple[float, ...] | None = None  # at which trials race, unless those go by the backbone
    scorings: int = 5  # in a trial. More would cost over a tenth of it.
    scorings_on_labels: int = 20  # The labels given for choosing are few, and the best step is worth finding.
    row_cost: int = 1  # Predicting a sample costs as much as predicting so many rows of a training batch.
    fewest_scored: int = 128  # of the target's samples
    fewest_of_function: int = 500  # A short function is scored once, and fewer rows are poor neighbours.
    most_scored: int = 3000
    most_predicted: float = math.inf  # The winner predicts a target of up to this size whole.
    held_out: int = 500  # So many of the source's held-out samples are scored, if it has them.
    labels: int = 30  # to ask for at a time
    label_form: str = ""  # what holds labels that are drawn on pictures, and cannot be typed into a table
    label_worth: int = 1  # One label shows a score as exactly as so many answers that are right or wrong.
