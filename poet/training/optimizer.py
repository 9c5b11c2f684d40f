"""One training step: the loss, its gradient summed over the workers, clipping, and AdamW.

The GPU benchmark times this step, so what it imports must need only torch and NumPy.
"""

from typing import Any

import torch
from torch import Tensor

from poet.models.interface import WORD_BUCKET, Batch, CaptionModel, pad_to_multiple
from poet.models.kernels.cuda_graphs import GraphCache, addresses
from poet.models.layers import dropout
from poet.training.distributed import ProcessGroup
from poet.training.objectives import Objective, TrainingBatch
from poet.utils.devices import autocast, precision_dtype

MAX_GRADIENT_NORM = 1.0
# torch's defaults suit long runs. A shop's may have a hundred steps, and each halving of the scale skips one.
FIRST_LOSS_SCALE = 2.0**13
STEPS_TO_DOUBLE_SCALE = 200


class Optimizer:
    """Updates a model's weights for one objective at a time. Biases and other vectors do not decay.

    In float16 the loss is scaled up, so that small gradients do not round to zero. A step whose gradient overflows
    changes no weight, and halves the scale. The scale is saved and loaded with `adamw`'s state.
    """

    def __init__(
        self, model: CaptionModel, weight_decay: float, feature_dropout: float, precision: str, group: ProcessGroup
    ) -> None:
        self.model = model
        self.feature_dropout = feature_dropout
        self.precision = precision
        self.group = group
        self.graphs = GraphCache()
        matrices = [parameter for parameter in model.parameters() if parameter.dim() > 1]
        vectors = [parameter for parameter in model.parameters() if parameter.dim() <= 1]
        self.adamw = torch.optim.AdamW(
            [{"params": matrices, "weight_decay": weight_decay}, {"params": vectors, "weight_decay": 0.0}], fused=True
        )
        self.scaler = _loss_scaler(self.adamw, model.device, precision, group)

    def prepare(self, objective: Objective) -> None:
        """Set the model's mode, and freeze the parameters that the objective does not train.

        AdamW skips a parameter that has no gradient, so a frozen one does not even decay.
        """
        self.model.train(not objective.is_rl)
        self.model.requires_grad_(False)
        for parameter in objective.parameters:
            parameter.requires_grad_()
        for parameter in self.model.parameters():
            if not parameter.requires_grad:
                parameter.grad = None

    def step(self, objective: Objective, batch: TrainingBatch | None, lr: float, loss_divisor: float) -> Tensor:
        """Update the weights from this worker's shard of a batch, which is None if it is empty.

        Shards are summed and not averaged, so the update does not depend on how the batch was divided.
        Returns the numerator and the denominator of the objective's metric for the whole batch.
        """
        self.adamw.zero_grad(set_to_none=not objective.uses_cuda_graphs)  # a graph writes where it was captured
        if batch is None:
            sums = torch.zeros(2, device=self.model.device)
        elif objective.uses_cuda_graphs:
            sums = self._backward_in_graph(objective, batch, loss_divisor)
        else:
            sums = self._backward(objective, batch, loss_divisor)

        gradients = [_gradient(parameter) for parameter in objective.parameters]
        self.group.all_reduce([sums, *gradients])
        self.scaler.unscale_(self.adamw)
        self._clip(gradients)
        for parameter_group in self.adamw.param_groups:
            parameter_group["lr"] = lr
        self.scaler.step(self.adamw)
        self.scaler.update()
        return sums

    def _backward(self, objective: Objective, batch: TrainingBatch, loss_divisor: float) -> Tensor:
        """Add the batch's gradients to the parameters', and return the two sums of its metric."""
        if not objective.is_rl:
            batch = batch._replace(inputs=drop_features(batch.inputs, self.feature_dropout))
        with autocast(self.model.device, self.precision):
            loss, ratio = objective.compute_loss(batch)
        self.scaler.scale(loss / loss_divisor).backward()
        return torch.stack(ratio).detach().float()

    def _backward_in_graph(self, objective: Objective, batch: TrainingBatch, loss_divisor: float) -> Tensor:
        def backward(captions: Tensor, *inputs: Tensor) -> list[Tensor]:
            return [self._backward(objective, TrainingBatch(Batch(*inputs), captions), loss_divisor)]

        inputs = [pad_to_multiple(batch.captions, WORD_BUCKET), *batch.inputs.bucketed(self.model.sizes.frames)]
        key = (objective.compute_loss, loss_divisor, addresses(map(_gradient, objective.parameters)))
        (sums,) = self.graphs.run(backward, inputs, key)
        return sums

    def _clip(self, gradients: list[Tensor]) -> None:
        norm = torch.nn.utils.get_total_norm(gradients, foreach=True)
        # `grad_scale` is private to torch: through it, GradScaler has a fused optimiser divide the gradients as it
        # goes. The public `clip_grad_norm_` takes another pass over them, and rounds differently.
        # tests/training/test_optimizer.py fails if torch stops reading it.
        self.adamw.grad_scale = (norm / MAX_GRADIENT_NORM).clamp(min=1)  # type: ignore[attr-defined]


def _loss_scaler(
    adamw: torch.optim.AdamW, device: torch.device, precision: str, group: ProcessGroup
) -> torch.amp.GradScaler:
    """Return a scaler that acts if any worker computes in float16, since the workers' gradients are summed."""
    is_needed = any(group.all_gather([precision_dtype(device, precision) == torch.float16]))
    scaler = torch.amp.GradScaler(
        device.type, FIRST_LOSS_SCALE, growth_interval=STEPS_TO_DOUBLE_SCALE, enabled=is_needed
    )
    if not is_needed:
        return scaler

    def load(_: object, state: dict[str, Any]) -> None:
        if "scaler" in state:  # the run may have begun in another precision
            scaler.load_state_dict(state["scaler"])

    adamw.register_state_dict_post_hook(lambda _, state: state | {"scaler": scaler.state_dict()})
    adamw.register_load_state_dict_pre_hook(load)
    scaler.scale(torch.zeros((), device=device))  # creates the scale, which a worker with an empty shard needs too
    return scaler


def drop_features(inputs: Batch, rate: float) -> Batch:
    """Apply dropout to the features. Every frame loses the same dimensions, or its neighbours would give them back."""
    if not rate:
        return inputs
    frames = inputs.frames * dropout(torch.ones_like(inputs.frames[:, :1]), rate)
    parts = inputs.parts * dropout(torch.ones_like(inputs.parts[:, :1]), rate)
    return inputs._replace(frames=frames, parts=parts)


def _gradient(parameter: Tensor) -> Tensor:
    if parameter.grad is None:  # a worker with an empty shard adds zeros
        parameter.grad = torch.zeros_like(parameter)
    return parameter.grad
