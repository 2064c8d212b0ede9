"""Cross-validation: what a run's settings give on documents that it has not seen."""

import gc
import logging

from geistmed.finetuning.experiment import Experiment
from geistmed.tasks.scores import spread
from geistmed.tasks.task import Metrics, averages
from geistmed.tuning.workspace import Workspace

log = logging.getLogger(__name__)


def cross_validate(experiment: Experiment, workspace: Workspace) -> Metrics:
    """Train and score every fold that is not finished yet. Their models are not kept."""
    for number in range(len(experiment.folds)):
        if (name := f"fold-{number + 1}") not in workspace.folds:
            log.info("Fold %d of %d.", number + 1, len(experiment.folds))
            workspace.write()
            own = experiment.fold(number)
            fitted = own.fit(own.default, *workspace.checkpoints(name), own.task.metric)
            workspace.folds[name] = averages(own.assess(*fitted).metrics)
            workspace.write()
            workspace.tidy(name, None)
            del own, fitted
            gc.collect()  # a `Trainer` holds its model in a cycle
    return spread(list(workspace.folds.values())) if experiment.folds else {}
