"""The same run with several seeds: the mean, the spread, and the best on validation data."""

import gc
import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from geistmed.finetuning.experiment import Experiment, Outcome
from geistmed.finetuning.settings import Choice
from geistmed.processes import process_rank
from geistmed.tasks.scores import spread
from geistmed.tuning.folds import cross_validate
from geistmed.tuning.workspace import Workspace

log = logging.getLogger(__name__)


class Seeds:
    def __init__(self, experiment: Experiment, out: Path, identity: dict[str, Any]) -> None:
        settings = experiment.settings
        self.experiment, self.out = experiment, out
        self.seeds = range(settings.seed, settings.seed + settings.seeds)
        data = {f"{one.role} data": one.fingerprint for one in experiment.records}
        own: dict[str, Any] = {
            "seed": settings.seed,
            "seeds": settings.seeds,
            "folds": settings.folds,
        }
        own["group_column"] = settings.group_column
        self.workspace = Workspace(
            out, experiment.identity | data | own | identity, settings.resume
        )

    def run(self, choice: Choice, metric: str) -> None:
        """Train and score every fold and seed that is not finished yet."""
        self.folds = cross_validate(self.experiment, self.workspace)
        for number, seed in enumerate(self.seeds, 1):
            if (name := f"seed-{seed}") not in self.workspace.finished:
                log.info("Seed %d (%d of %d).", seed, number, len(self.seeds))
                place = self.workspace.checkpoints(name)
                self.add(*self.experiment.fit(replace(choice, seed=seed), *place, metric))
                gc.collect()  # a `Trainer` holds its model in a cycle

    def add(self, model: Any, outcome: Outcome) -> None:
        name = f"seed-{outcome.settings['seed']}"
        self.workspace.finished[name] = asdict(self.experiment.assess(model, outcome))
        if self._best() == name:
            self.workspace.keep(name, model)
        self.workspace.write()
        self.workspace.tidy(name, self._best())

    def _best(self) -> str:
        """Of equals, the first. `rank` comes from the validation data alone."""
        finished = self.workspace.finished
        return max(finished, key=lambda name: finished[name]["rank"])

    def save(
        self, searched: dict[str, Any], seconds: float = 0.0, files: dict[str, str] | None = None
    ) -> Outcome:
        """Write the best run's model. The arguments tell of a search before."""
        outcomes = [Outcome(**stored) for stored in self.workspace.finished.values()]
        best = Outcome(**self.workspace.finished[self._best()])
        best.settings.update(searched)
        if len(outcomes) > 1:
            best.settings["seeds"] = len(outcomes)
            for role, metrics in best.scores.items():
                metrics["seeds"] = spread([one.scores[role] for one in outcomes])
        best = replace(
            best, folds=self.folds, seconds=seconds + sum(one.seconds for one in outcomes)
        )
        if process_rank() == 0:
            weights = self.workspace.weights(self._best())
            model = self.experiment.start(best.settings["seed"], weights)
            model.config.update(best.config)
            self.experiment.save(model, self.out, best, files)
        return best
