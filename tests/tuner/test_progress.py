from shiftune.records import Trial, TrialRecord
from shiftune.reporting.progress import Progress, seconds_left


def record(number, state, steps, seconds, is_baseline=False):
    return TrialRecord.of(Trial(number, is_baseline, "dann", {}, state=state, steps=steps, seconds=seconds))


def test_the_time_left_follows_the_pace_and_the_steps_that_ended_trials_used():
    records = [record(0, "complete", 100, 10), record(1, "outranked", 40, 4), record(2, "running", 50, 5)]
    # Four trials of 70 steps, a baseline of 100 and the other 50 of the one that runs, at 0.1 s a step.
    assert round(seconds_left(records, {False: 7, True: 1}, 100, slots=2), 6) == 43 / 2
    assert seconds_left([], {False: 7}, 100, slots=2) == 0


def test_each_trial_is_counted_once_it_ends(capsys):
    progress = Progress("toy", 100, 1, [], visible=True)
    with progress.running(3, 0):
        for number in range(3):
            progress.show(record(number, "running", 50, 30))
            progress.show(record(number, "complete", 100, 60))
    _, *lines = capsys.readouterr().err.splitlines()
    assert [line[1:4] for line in lines] == ["1/3", "2/3", "3/3"]
    assert "about 2m 00s left" in lines[0]
