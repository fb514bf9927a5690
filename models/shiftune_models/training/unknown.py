"""With data.unknown_classes, every learner learns `unknown` from guessed labels of the target.

Known classes are guessed too. If only `unknown` had target samples, it would come to mean "from the target".
"""

from threadpoolctl import threadpool_limits

from shiftune_models.configuration.config import Config
from shiftune_models.data.domains import distinct_rows
from shiftune_models.data.store import ArrayStore
from shiftune_models.inputs import find_descriptors
from shiftune_models.tasks.strata import round_robin
from shiftune_models.training.preparation import PreparedData, with_target_train

MOST_ROWS = 10_000  # of a domain


def with_guessed_labels(prepared: PreparedData, config: Config, store: ArrayStore) -> PreparedData:
    """They join `target_train`. A frozen backbone's data has to be its features already."""
    if not config.data.unknown_classes:
        return prepared
    domains = prepared.domains
    source = domains.source
    assert source is not None and domains.target is not None
    taken = source.training_rows[round_robin(source.strata[source.training_rows])[:MOST_ROWS]]
    target = store.open(domains.target.digest)[distinct_rows(domains.target, MOST_ROWS, store.open)]
    import sklearn.utils  # noqa: F401  # the limit holds only for libraries that are loaded

    with threadpool_limits(1):  # so that `train` guesses as the search did
        ours, theirs = find_descriptors(config.model, store.open(source.digest)[taken], target)
        rows, labels = source.task.guess_labels(ours, source.labels[taken], theirs)
    return with_target_train(prepared, target[rows], labels, store) if len(rows) else prepared
