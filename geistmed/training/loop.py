"""The training loop: a job run on `Trainer`, which brings devices, precision, DDP and FSDP."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset
from transformers import PrinterCallback, Trainer, TrainingArguments
from transformers.integrations import get_available_reporting_integrations

from geistmed.errors import GeistmedError
from geistmed.hub.models import encoder_layers, quiet_transformers
from geistmed.modeling.configuration import LongConfig
from geistmed.modeling.losses import IGNORE
from geistmed.outputs import write_failure
from geistmed.processes import holding_signals, process_count, process_rank
from geistmed.training.batches import Batch
from geistmed.training.checkpoints import Checkpoints, remove_checkpoints
from geistmed.training.cpu_tuning import faster_bf16_layers, keeping_freed_memory
from geistmed.training.hardware import PASS_TOKENS, Hardware, explain_out_of_memory
from geistmed.training.job import Job, Schedule
from geistmed.training.selective_backprop import skipping_zero_gradients
from geistmed.training.settings import TrainingSettings
from geistmed.training.sharding import keep_ties_together, launched_with_fsdp
from geistmed.training.supervisor import Supervisor

log = logging.getLogger(__name__)


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, after a checkpoint was saved."""


def rate_factor(schedule: Schedule, step: int) -> float:
    """Warm up linearly, then decay polynomially. No step is wasted at a rate of zero."""
    if step < schedule.warmup:
        return (step + 1) / schedule.warmup
    share_left = max(schedule.steps - step, 0) / max(schedule.steps - schedule.warmup, 1)
    return share_left**schedule.power


class Arguments(TrainingArguments):
    """`TrainingArguments` that give each process at most one GPU."""

    @property
    def n_gpu(self) -> int:
        """At most one, since `Trainer` would fall back on DataParallel for more."""
        return min(super().n_gpu, 1)


class Feed(IterableDataset[Batch]):
    """This process's share of each step's rows, in `passes` batches.

    The rows need not divide evenly, so the batch size is exact on any number of devices.
    """

    def __init__(self, job: Job, passes: int, trainer: Any) -> None:
        self.job, self.passes, self.trainer = job, passes, trainer

    def __iter__(self) -> Iterator[Batch]:
        if self.job.is_finished(self.trainer.state.global_step):  # resumed only to be saved
            return
        shares, first = self.passes * process_count(), self.passes * process_rank()
        for rows in self.job.steps(self.trainer.state.global_step):
            for share in range(first, first + self.passes):
                share_rows = rows[share * len(rows) // shares : (share + 1) * len(rows) // shares]
                batch = self.job.collate(share_rows or rows[-1:])
                if not share_rows:  # every process must make every pass
                    batch["labels"].fill_(IGNORE)
                else:
                    self.trainer.tokens += int(batch["attention_mask"].sum())
                yield batch


class Recomputation:
    """Activation checkpointing, for just those passes that need it.

    Recomputing costs a third more time, so one long document must not force it on the rest.
    """

    def __init__(self, model: Any, fitting: int, longest_pass: int) -> None:
        self.fitting = fitting
        self.layers: list[Any] = []
        if longest_pass <= fitting or not model.supports_gradient_checkpointing:
            return
        log.info("Activations are recomputed for passes of more than %d tokens.", fitting)
        # transformers renamed the method within the range that we support.
        enable = getattr(model, "activation_checkpointing_enable", None)
        (enable or model.gradient_checkpointing_enable)({"use_reentrant": False})
        if process_count() == 1:  # several must stay in step
            self.layers = [
                module for module in model.modules() if vars(module).get("gradient_checkpointing")
            ]

    def prepare(self, tokens: int) -> None:
        for layer in self.layers:
            layer.gradient_checkpointing = tokens > self.fitting


class JobTrainer(Trainer):
    """A `Trainer` that takes its batches, loss and optimizer from a job."""

    def __init__(
        self, job: Job, model: Any, arguments: Any, recomputation: Recomputation, hardware: Hardware
    ) -> None:
        feed = Feed(job, arguments.gradient_accumulation_steps, self)
        super().__init__(model, arguments, train_dataset=feed)
        self.job, self.recomputation, self.hardware, self.tokens = job, recomputation, hardware, 0
        self.model_accepts_loss_kwargs = True  # `Job.loss` divides by the step's label count
        self.remove_callback(PrinterCallback)
        keep_ties_together(self)

    def take_tokens(self) -> int:
        tokens, self.tokens = self.tokens, 0
        return tokens

    def get_train_dataloader(self) -> DataLoader[Batch]:
        return DataLoader(self.train_dataset, batch_size=None)

    def create_optimizer(self, model: Any = None) -> torch.optim.Optimizer:
        self.optimizer = self.job.optimizer(self.model if model is None else model)
        return self.optimizer

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        factor = partial(rate_factor, self.job.schedule)
        self.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer or self.optimizer, lambda step: factor(step)
        )
        return self.lr_scheduler

    def compute_loss(self, model: Any, inputs: Batch, num_items_in_batch: Tensor) -> Tensor:
        self.recomputation.prepare(inputs["input_ids"].numel())
        with self.hardware.autocast():
            loss = self.job.loss(model, inputs, num_items_in_batch)
        # Gradients are averaged over the processes, but each holds only its part of the sum.
        return loss * self.args.world_size

    def floating_point_ops(self, inputs: Batch) -> int:
        return 0  # counting them walks all parameters in every pass


def train(
    job: Job,
    model: Any,
    settings: TrainingSettings,
    hardware: Hardware,
    checkpoints: Checkpoints,
    fsdp: bool = False,
) -> Any:
    """Train `model` in place, from the last checkpoint if asked to, and return the `Trainer`."""
    schedule, resumed = job.schedule, None
    if settings.resume and (latest := checkpoints.latest()):
        resumed, job.state = latest
        job.restore(resumed)

    fitting = hardware.training_tokens(model)
    rows = (
        settings.micro_batch_size or min(fitting, PASS_TOKENS[hardware.kind]) // schedule.row_tokens
    )
    rows = min(max(rows, 1), -(-schedule.batch_size // process_count()))
    passes = -(-schedule.batch_size // (rows * process_count()))
    with quiet_transformers():
        arguments = _arguments(model, checkpoints, schedule, passes, settings, hardware, fsdp)
        longest_pass = max(rows * schedule.row_tokens, schedule.largest_step)
        recomputation = Recomputation(model, fitting, longest_pass)
        trainer = JobTrainer(job, model, arguments, recomputation, hardware)
    if resumed is None and process_rank() == 0:
        remove_checkpoints(checkpoints.out)
    supervisor = Supervisor(trainer, job, checkpoints, settings.save_every)
    trainer.add_callback(supervisor)

    remedy = f"Lower --micro-batch-size (now {rows})" if rows > 1 else "Lower --max-length"
    with (
        explain_out_of_memory(remedy + ("." if settings.lora else ", or use --lora.")),
        _tuned_for(hardware, model),
        supervisor.showing,
        holding_signals(),
        quiet_transformers(),
    ):
        try:
            trainer.train(resume_from_checkpoint=str(resumed) if resumed else None)
        except Exception as error:
            if not supervisor.saving:
                raise
            step = trainer.state.global_step
            if not job.is_finished(step) or process_count() > 1:
                raise write_failure(checkpoints.out, error) from error
            checkpoints.remove(step)  # The model itself is smaller, and may still fit.
        if not supervisor.interrupted:
            supervisor.finish()
    if supervisor.interrupted:
        log.warning(
            "Stopped after step %d of %d, which is saved. Run the same command with --resume.",
            trainer.state.global_step,
            schedule.steps,
        )
        raise Interrupted
    return trainer


@contextmanager
def _tuned_for(hardware: Hardware, model: Any) -> Iterator[None]:
    with ExitStack() as stack:
        if hardware.kind == "cpu":
            stack.enter_context(keeping_freed_memory())
            stack.enter_context(skipping_zero_gradients(model))
            if hardware.half == torch.bfloat16:
                stack.enter_context(faster_bf16_layers(model))
        yield


def _arguments(
    model: Any,
    checkpoints: Checkpoints,
    schedule: Schedule,
    passes: int,
    settings: TrainingSettings,
    hardware: Hardware,
    fsdp: bool,
) -> Any:
    available = get_available_reporting_integrations() if settings.report_to else []
    if settings.report_to not in (None, *available):
        raise GeistmedError(
            f"The logger '{settings.report_to}' is not installed. Install it, or choose among: "
            f"{', '.join(available) or 'none'}."
        )
    distributed, sharded = process_count() > 1, fsdp or launched_with_fsdp()
    layers = sorted({type(layer).__name__ for layer in encoder_layers(model)})
    arguments = Arguments(
        output_dir=os.fspath(checkpoints.out),
        max_steps=schedule.steps,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=passes,
        use_cpu=hardware.kind == "cpu",
        # These put the model under autocast for good, and a CPU may validate in fp32.
        bf16=hardware.half == torch.bfloat16 and hardware.kind != "cpu",
        fp16=hardware.half == torch.float16,
        ddp_backend="gloo" if distributed and hardware.kind == "cpu" else None,
        # Our own models keep every weight in the graph, which spares the search.
        ddp_find_unused_parameters=not isinstance(model.config, LongConfig),
        seed=settings.seed,
        ignore_data_skip=True,  # `Feed` starts at the right step by itself
        logging_steps=1,
        logging_nan_inf_filter=False,
        save_strategy="no",
        disable_tqdm=True,
        report_to=settings.report_to or "none",
        fsdp=sharded or None,
        # Left to itself, FSDP would part BERT's embeddings from the decoder that is tied to them.
        fsdp_config={"transformer_layer_cls_to_wrap": layers} if sharded else None,
    )
    if hardware.kind == "cuda" and not distributed and torch.cuda.device_count() > 1:
        log.warning("Training on one GPU. For all of them, start geistmed with torchrun.")
    return arguments
