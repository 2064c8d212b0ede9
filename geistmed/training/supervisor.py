"""The watch over a running job: progress, validation, checkpoints, signals and divergence."""

import math
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import TrainerCallback

from geistmed import progress
from geistmed.errors import DivergedError
from geistmed.processes import stop_is_asked
from geistmed.training.checkpoints import Checkpoints
from geistmed.training.job import Job

# A loss above the job's limit is borne for a quarter of the run, within these bounds on the steps
# in a row, unless it is far above.
PATIENCE = (3, 20)
FAR = 10
SAVE_SECONDS = 1800


class Supervisor(TrainerCallback):
    """The callback that decides after each step whether to validate, to save, or to stop."""

    def __init__(
        self, trainer: Any, job: Job, checkpoints: Checkpoints, save_every: int | None
    ) -> None:
        self.trainer, self.job, self.checkpoints = trainer, job, checkpoints
        self.save_every = save_every
        self.showing = ExitStack()
        self.interrupted = self.saving = False
        self.bad_steps = 0
        self.clock = self.saved_at = time.monotonic()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # Not earlier: a sharded model reaches its device only now.
        if state.global_step == 0:
            self.job.validate(self.trainer.model, 0)
        bar = progress.bar(self.job.title, self.job.schedule.steps, state.global_step)
        self.advance = self.showing.enter_context(bar)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # Dropout then depends on the step alone, not on whether the run was resumed.
        seeds = np.random.SeedSequence([args.seed, state.global_step, args.process_index])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        self.step_started = time.monotonic()

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        """Decide what follows a step. `Trainer` acts on `control` straight afterwards."""
        if "loss" not in logs:
            return
        step, schedule = state.global_step, self.job.schedule
        state.log_history.clear()  # it would grow with every step, in every checkpoint
        # With fp16, an infinite gradient is how the loss scale is found, and the step is skipped.
        self._check(step, logs["loss"], 0.0 if args.fp16 else logs.get("grad_norm", 0.0))
        # The processes must agree on whether to stop and to save.
        is_late = time.monotonic() - self.saved_at > SAVE_SECONDS
        local = torch.tensor(
            [self.trainer.take_tokens(), stop_is_asked(), is_late], device=args.device
        )
        tokens, signals, late = self.trainer.accelerator.reduce(local, "sum").tolist()
        self.job.state["tokens"] = self.job.state.get("tokens", 0) + tokens
        speed = tokens / (time.monotonic() - self.step_started)
        self.advance(1, f"loss {logs['loss']:.3f}, {speed:,.0f} tokens/s")

        if step < schedule.steps and self.job.validates_after(step):
            self.job.state["stopped_early"] = not self.job.validate(self.trainer.model, step)
        finished = self.job.is_finished(step)
        self.interrupted = bool(signals) and not finished
        is_due = step % self.save_every == 0 if self.save_every else late > 0
        # The last step is saved too, so that a failure in scoring or saving loses no training.
        control.should_save = finished or self.interrupted or (is_due and not self.bad_steps)
        args.save_only_model = finished
        control.should_training_stop = finished or self.interrupted
        if control.should_save:
            self.saving = True
            if state.is_world_process_zero:
                self.checkpoints.begin(step)
            self.trainer.accelerator.wait_for_everyone()
        self._count_time()

    def finish(self) -> None:
        """Measure the model after the last step. That is left until its weights are stored."""
        if not self.job.state.get("stopped_early"):
            self.job.validate(self.trainer.model, self.trainer.state.global_step)
        self._count_time()

    def _count_time(self) -> None:
        now = time.monotonic()
        self.job.state["seconds"] = self.job.state.get("seconds", 0.0) + now - self.clock
        self.clock = now

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.trainer.accelerator.wait_for_everyone()
        if state.is_world_process_zero:
            folder = Path(args.output_dir, f"checkpoint-{state.global_step}")
            self.job.save(folder)
            self.checkpoints.seal(folder, self.job.state)
        self.trainer.accelerator.wait_for_everyone()
        self.saved_at, self.saving = time.monotonic(), False

    def _check(self, step: int, loss: float, gradient_norm: float) -> None:
        limit = self.job.loss_limit()
        self.bad_steps = self.bad_steps + 1 if loss > limit else 0
        patience = np.clip(self.job.schedule.steps // 4, *PATIENCE)
        if (
            not math.isfinite(loss + gradient_norm)
            or loss > FAR * limit
            or self.bad_steps > patience
        ):
            raise DivergedError(
                f"Training diverged at step {step} (loss {loss:.4g}), so no model was written. "
                f"Checkpoints saved before that stay in {self.checkpoints.out}. Use a lower --lr."
            )
