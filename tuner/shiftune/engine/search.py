"""A planned search, from what its trials share to its winner. It is the same on every executor."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import torch

from shiftune.engine.coordinator import Coordinator
from shiftune.engine.executor import Executor
from shiftune.engine.messages import Update
from shiftune.engine.plan import Plan
from shiftune.engine.trial_run import MOST_PREDICTED, TrialRun
from shiftune.engine.workload import Workload, prepare_workload
from shiftune.records import ENSEMBLE, Selection, Trial
from shiftune.selection.outputs import SearchData, TrialOutputs
from shiftune.selection.pool import Pool
from shiftune.selection.ranking import baseline_runs, by_score
from shiftune.selection.verdict import give_verdict, with_merits
from shiftune.specs.spec import StoppingSpec
from shiftune.system.failures import doing
from shiftune_models.arrays import Array, OpenArray
from shiftune_models.configuration.config import Config
from shiftune_models.configuration.settings import Params
from shiftune_models.data.domains import Domains, Labelled, Unlabelled, copies_of
from shiftune_models.errors import ShiftuneError
from shiftune_models.inference.changes import Change, Comparison
from shiftune_models.inference.learnt import Learnt
from shiftune_models.inference.models import load_model
from shiftune_models.inference.profiles import IndicatorSets, Profiles, stored_indicators
from shiftune_models.inputs import kind_of, trained_kind
from shiftune_models.nets.runtime import using_threads
from shiftune_models.training.learner import Combining
from shiftune_models.training.preparation import PreparedData
from shiftune_models.training.resolution import start_learner
from shiftune_models.validation.scoring import scored_rows, scored_source_rows

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Ending:
    selection: Selection
    profiles: Profiles | None  # the target's
    changes: list[Change] | None  # on the way from the source to the target
    learnt: Learnt | None


def describe_data(plan: Plan, target_ids: list[str], open_array: OpenArray) -> SearchData:
    """Return what those who read the results need to know of the data."""
    domains, rule = plan.prepared.domains, plan.template.decision
    assert domains.target is not None
    rows = scored_rows(plan.template, domains, open_array)
    return SearchData(
        plan.task,
        domains.labelled.shares.tolist(),
        [target_ids[row] for row in rows],
        len(target_ids),
        plan.metric,
        copies_of(domains.target, rows),
        sets_threshold=bool(rule and rule.is_fitted),
        source_digest=plan.prepared.domains.labelled.digest,
        learnt_ids=_learnt_ids(plan, target_ids, open_array),
        target_rows=rows.tolist(),
        held_out=_held_out(plan),
    )


def _held_out(plan: Plan) -> list[tuple[int, str]]:
    """Return the row and the label of each source sample that the report may show as a neighbour."""
    source, task = plan.prepared.domains.source, plan.task
    if not source or task.outputs.overlay or not kind_of(plan.template.model).thumbnail:
        return []
    return [
        (n, task.labels.write(source.labels[n])) for n in scored_source_rows(plan.template, source).tolist()
    ]


def _learnt_ids(plan: Plan, target_ids: list[str], open_array: OpenArray) -> list[str]:
    """Return the target's samples that trials learn as data.target_train. A table's may repeat by chance."""
    few, target = plan.prepared.domains.target_train, plan.prepared.domains.target
    reads_rows = trained_kind(plan.template.model).networks.suits_simple_learners
    if reads_rows or not (few and target and plan.template.data.target):
        return []
    learnt = Learnt.of(plan.template, open_array(few.digest))
    return list(compress(target_ids, learnt.matches(plan.template, open_array(target.digest))))


class Search:
    """Call `run_trials`, and then `finish`."""

    @doing("computing what the trials share")
    def __init__(self, coordinator: Coordinator, executor: Executor, audit: Unlabelled | None = None) -> None:
        self._coordinator = coordinator
        self._executor = executor
        self._plan = coordinator.plan
        self._open = executor.store.open
        self._workload = prepare_workload(self._plan, executor.store, executor.encode, audit)

    @doing("running the trials")
    def run_trials(self) -> None:
        self._executor.run_trials(self._coordinator, self._workload)

    def finish(self, is_interrupted: bool = False) -> Ending:
        """Choose among the trials that have ended. After an interruption, nothing more is trained."""
        plan, trials = self._plan, self._coordinator.trials
        is_mixed = bool(trials and trials[-1].members and trials[-1].usable and not trials[-1].is_baseline)
        judged = self._judged()
        if plan.mixes and not is_interrupted and not is_mixed:
            self._add_ensemble(judged, plan.mixer.baseline_weights, {}, is_baseline=True)
            self._add_ensemble(judged, plan.mixer.weights, plan.mixer.params(self._workload.domain_shift))
        judged += trials[len(judged) :]
        with doing("choosing the winner"):
            pool = Pool(
                by_score(judged),
                baseline_runs(judged),
                self._outputs,
                plan.spec.selection.finalists,
                self._workload.domain_shift,
                plan.validation_count,
                None if is_interrupted else self._reverse_accuracies,
                plan.effective_count,
                plan.task,
                plan.metric,
            )
            selection = give_verdict(pool, plan.validator)
            if plan.inspection:  # Only the function holds its samples.
                return Ending(selection, None, None, None)
            return Ending(
                selection,
                *self._profile(),
                Learnt.of_domains(plan.template, plan.prepared.domains, self._open),
            )

    def _outputs(self, trial: Trial) -> TrialOutputs:
        return self._coordinator.outputs[trial.number]

    @doing("comparing the trials")
    def _judged(self) -> list[Trial]:
        """Return the trials as they are ranked and mixed. Labels, or a named validator, decide alone."""
        plan, trials = self._plan, self._coordinator.trials
        if self._workload.domain_shift is None or plan.spec.selection.validator != "default":
            return list(trials)
        return with_merits(trials, plan.task.selector, self._outputs)

    @doing("predicting the whole target")
    def predict_target(self, config: Config, number: int) -> Array:
        """Return a trial's outputs for every row of the target."""
        domains, train = self._workload.prepared.domains, config.train
        assert domains.target is not None
        call = config, self._coordinator.outputs.model(number), domains
        is_large = trained_kind(config.model).networks.gains_from_gpu
        count, most = len(self._open(domains.target.digest)), self._plan.task.defaults.budget.most_predicted
        if is_large and not self._executor.has_gpu:
            most = min(most, len(self._coordinator.trials) * train.steps * train.batch_size)
        if count > most:
            raise ShiftuneError("All of it would take too long beside this search: use `shiftune predict`.")
        if is_large and self._executor.has_gpu:
            return self._executor.map("Predicting", _predict_target, [call])[0]
        return _predict_target(*call, self._open, _CPU)

    @doing("building the ensemble")
    def _add_ensemble(
        self,
        trials: Sequence[Trial],
        weigh: Callable[[Sequence[Trial]], dict[int, float]],
        params: Params,
        is_baseline: bool = False,
    ) -> None:
        """Mix the trials whose models are kept, if the best is among them and this mixture is a new one."""
        coordinator = self._coordinator
        kept = coordinator.outputs.with_models()
        if next(iter(weigh(trials)), None) not in kept:
            return
        weights = weigh([trial for trial in trials if trial.number in kept])
        members = [[number, weight] for number, weight in weights.items()]
        earlier = [trial.members for trial in trials if trial.usable and trial.is_baseline == is_baseline]
        if len(members) < 2 or sorted(members) in map(sorted, earlier):
            return
        seed = self._plan.spec.search.seed
        trial = Trial(len(coordinator.trials), is_baseline, ENSEMBLE, params, seed=seed, members=members)
        workload = replace(self._workload, stopping=StoppingSpec(enabled=False))
        config = coordinator.config(coordinator.start(trial))
        call = config, workload, {number: coordinator.outputs.model(number) for number in weights}
        # Its members may each hold a whole backbone, and its student has to be trained.
        if self._executor.has_gpu and kind_of(config.model).networks.tunes_on_gpu:
            coordinator.report(trial, self._executor.map("Mixing", _mix, [call])[0])
        else:
            coordinator.report(trial, _mix(*call, self._open, _CPU))

    def _reverse_accuracies(self, trials: Sequence[Trial]) -> list[float]:
        coordinator, prepared = self._coordinator, self._workload.prepared
        calls = [(coordinator.config(x), coordinator.outputs[x.number].predictions, prepared) for x in trials]
        return self._executor.map("Reverse validation", reverse_accuracy, calls)

    def _profile(self) -> tuple[Profiles | None, list[Change] | None]:
        plan = self._plan

        def indicator_sets(role: str) -> list[IndicatorSets]:
            parts = (each.domains.by_role()[role] for each in (plan.prepared, self._workload.prepared))
            return list(stored_indicators(plan.template.model, *(self._open(part.digest) for part in parts)))

        target = indicator_sets("target")
        profiles = Profiles.of(target, plan.prepared.target_columns)
        source = Profiles.of(indicator_sets("source")) if plan.prepared.domains.source else None
        if source is None:
            return profiles, None
        comparison = Comparison(source, plan.template)
        for chunk in target:
            comparison.add(chunk)
        return profiles, comparison.changes()


def _mix(
    config: Config,
    workload: Workload,
    models: Mapping[int, tuple[str, bytes]],
    open_array: OpenArray,
    device: torch.device,
) -> Update:
    """Return an ensemble's only update."""
    run = TrialRun(config, workload, open_array, device)
    assert isinstance(run.learner, Combining)
    run.learner.combine(models.__getitem__)
    return run.advance()


def _predict_target(
    config: Config, stored: tuple[str, bytes], domains: Domains, open_array: OpenArray, device: torch.device
) -> Array:
    assert domains.target is not None
    task, samples = domains.labelled.task, open_array(domains.target.digest)
    model = load_model(config, task, stored, device)
    chunks = (model.infer(samples[n : n + MOST_PREDICTED]) for n in range(0, len(samples), MOST_PREDICTED))
    return np.concatenate([task.calibration.apply(chunk.outputs, config.temperature) for chunk in chunks])


def reverse_accuracy(
    config: Config, predictions: Array, prepared: PreparedData, open_array: OpenArray, device: torch.device
) -> float:
    """Learn from a trial's predictions for the target, adapt back, and score on the source (Ganin et al.)."""
    source, target = prepared.domains.source, prepared.domains.target
    assert source is not None and target is not None
    task, count = source.task, len(open_array(target.digest))
    scored = scored_rows(config, prepared.domains, open_array)
    labels = np.zeros((count, *predictions.shape[1:]), predictions.dtype)
    labels[scored] = predictions
    guessed = Labelled(target.digest, labels, ~np.isin(np.arange(count), scored), task)
    swapped = replace(prepared, domains=Domains(guessed, Unlabelled(source.digest)))
    learner = start_learner(config, swapped, open_array, device)
    if not all(report.finite for report in learner.run()):
        return 0.0
    rows = source.validation_rows
    with using_threads(config.train.threads):
        found = task.outputs.predict(learner.model.infer(open_array(source.digest)[rows]).outputs)
    return task.metrics.primary(found, source.labels[rows], weights=source.weights_of(rows))
