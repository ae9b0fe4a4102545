"""PCD in the `Trainer` of Hugging Face Transformers."""

import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pcd._training.losses import Losses
from pcd.integrations._errors import needs, refuse
from pcd.integrations._whole_batch import Heads, Weight, WholeBatchDescent, listed, values_of

with needs("transformers"):
    from transformers import Trainer, TrainerCallback
    from transformers.trainer_utils import get_last_checkpoint
    from transformers.utils import is_sagemaker_mp_enabled

    from pcd.integrations.accelerate import options_from

__all__ = ["PCDTrainer"]

STATE_FILE = "pcd_state.pt"


class PCDTrainer(Trainer):
    """A `Trainer` whose optimizer gets PCD's direction. Override `compute_losses`.

    Args:
        tau, beta, eps, primary: As for `PriorityDescent`.
        heads: Submodules, parameters or their names, which get the plain sum of the gradients.
        descent_options: Further arguments of `PriorityDescent`, such as `record`.

    Attributes:
        descent: The `PriorityDescent` of the latest `train`. None before the first.
    """

    def __init__(
        self,
        *args: Any,
        tau: Any = 0.02,
        beta: float = 0.999,
        eps: float = 1e-8,
        primary: int = 0,
        heads: Heads = (),
        descent_options: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self._check_supported()
        self.descent: WholeBatchDescent | None = None
        self._descent_options = dict(descent_options or {}, heads=listed(heads))
        self._descent_options.update(tau=tau, beta=beta, eps=eps, primary=primary)
        self._resumed: dict[str, Any] | None = None
        self._evaluated: list[dict[str, Tensor]] = []
        self.add_callback(_Start(self))

    def compute_losses(self, model: nn.Module, inputs: dict[str, Any]) -> Losses:
        """Return the micro-batch's own means, undivided, as a dict by name or a sequence."""
        raise NotImplementedError(f"{type(self).__name__} must override compute_losses")

    def batch_weight(self, inputs: dict[str, Any]) -> Weight:
        """Return the number of items that the means are over, or one number for each loss.

        By default every micro-batch counts the same.
        """
        return 1.0

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        folder, self._resumed = resume_from_checkpoint, None
        if folder is True:
            folder = get_last_checkpoint(self.args.output_dir)
        if folder and (file := Path(folder, STATE_FILE)).exists():
            self._resumed = torch.load(file, weights_only=True)
        elif folder:
            warnings.warn(f"{file} is missing, so PCD's average starts afresh", stacklevel=2)
        return super().train(resume_from_checkpoint, *args, **kwargs)

    def training_step(
        self, model: nn.Module, inputs: dict[str, Any], num_items_in_batch: Any = None
    ) -> Tensor:
        assert self.descent is not None, "training_step() runs within train()"
        model.train()
        self.optimizer.train()
        inputs = self._prepare_inputs(inputs)
        weight = self.batch_weight(inputs)
        with self.compute_loss_context_manager():
            losses = self.compute_losses(model, inputs)
        step = self.descent.add_micro_batch(losses, weight, last=self.accelerator.sync_gradients)
        # The Trainer logs the sum of what a step's micro-batches return.
        loss = 0.0 if step is None else list(self.descent.losses.values())[step.primary]
        return torch.tensor(loss, device=self.args.device)

    def prediction_step(
        self,
        model: nn.Module,
        inputs: dict[str, Any],
        prediction_loss_only: bool,
        ignore_keys: list[str] | None = None,
    ) -> tuple[Any, Any, Any]:
        logits = labels = None
        if not prediction_loss_only:
            _, logits, labels = super().prediction_step(model, inputs, False, ignore_keys)
            if labels is None:
                return None, logits, None
        with torch.no_grad(), self.compute_loss_context_manager():
            losses = values_of(self.compute_losses(model, self._prepare_inputs(inputs)))
        means = torch.tensor(list(losses.values()), device=self.args.device)
        # As for its own loss, the Trainer's gathering drops the copies that pad the last batch.
        copies = self.accelerator.gather_for_metrics(means.repeat(self.args.eval_batch_size, 1))
        self._evaluated.append(dict(zip(losses, copies.T, strict=True)))
        return means[self._descent_options["primary"]], logits, labels

    def evaluation_loop(self, *args: Any, metric_key_prefix: str = "eval", **kwargs: Any) -> Any:
        batches = self._evaluated = []
        output = super().evaluation_loop(*args, metric_key_prefix=metric_key_prefix, **kwargs)
        for name in batches[0] if batches else ():
            mean = torch.cat([batch[name] for batch in batches]).nanmean()
            output.metrics[f"{metric_key_prefix}_loss/{name}"] = float(mean)
        return output

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if "loss" in logs and self.descent is not None:
            logs = logs | self.descent.metrics()
        super().log(logs, *args, **kwargs)

    def save_model(self, output_dir: str | None = None, *args: Any, **kwargs: Any) -> None:
        # Every checkpoint begins with this call, while `on_save` comes after it has been uploaded.
        super().save_model(output_dir, *args, **kwargs)
        if self.is_in_train and self.args.should_save and self.descent is not None:
            folder = output_dir or self.args.output_dir
            torch.save(self.descent.state_dict(), Path(folder, STATE_FILE))

    def _check_supported(self) -> None:
        options_from(self.accelerator)
        if self.args.fsdp or getattr(self.model, "is_distributed_loading_by_transformers", False):
            refuse("FSDP, or a model that was sharded as it was loaded")
        if is_sagemaker_mp_enabled():
            refuse("SageMaker's model parallelism")
        if (optimizer := self.args.optim.value).endswith(("lomo", "layerwise")):
            refuse(f"optim={optimizer!r}", "use an optimizer that steps after the backward pass")
        if self.compute_loss_func is not None or self.args.label_smoothing_factor:
            refuse("compute_loss_func or label_smoothing_factor", "put it in compute_losses")

    def _start(self) -> None:
        options = options_from(self.accelerator) | self._descent_options
        self.descent = WholeBatchDescent(self.model, self.optimizer.param_groups, **options)
        if self._resumed is not None:
            self.descent.load_state_dict(self._resumed)


class _Start(TrainerCallback):
    """Builds the descent once the optimizer exists, and again when the Trainer starts over."""

    def __init__(self, trainer: PCDTrainer) -> None:
        self._trainer = trainer

    def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
        self._trainer._start()
