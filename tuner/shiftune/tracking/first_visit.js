// This runs before MLflow's own script, and fills in the preferences that the user has not set.
{
  localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
  localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] ??= "true";

  // It waits for the answer, since MLflow would store its own defaults meanwhile.
  const request = new XMLHttpRequest();
  request.open("GET", "ajax-api/2.0/mlflow/experiments/search?max_results=100", false);
  request.send();
  for (const experiment of JSON.parse(request.responseText).experiments ?? []) {
    const view = experiment.tags?.find((tag) => tag.key === "mlflow.sharedViewState.shiftune-charts");
    if (!view) continue;
    const kept = `MLflowLocalStorage-1.1-ExperimentPage-["${experiment.experiment_id}"]-ReactComponentState`;
    // Every home numbers its experiments from 1, and is served at the same address.
    const owner = `shiftune.experiment.${experiment.experiment_id}`;
    const identity = String(experiment.creation_time);
    if (!localStorage[kept] || (localStorage[owner] ?? identity) !== identity) {
      localStorage[kept] = JSON.parse(view.value).state;
    }
    localStorage[owner] = identity;
  }
}
