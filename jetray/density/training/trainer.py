"""The training loop. It runs in one process, or on each rank of a torch process group."""

import math
from collections.abc import Collection, Container, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed
from torch.nn.parallel import DistributedDataParallel

from jetray.density.config import TrainingConfig
from jetray.density.gpu.accelerated_paths import AcceleratedPath, Fallbacks, verify_paths
from jetray.density.gpu.compilation import enable_compilation, should_compile
from jetray.density.gpu.cuda import has_triton
from jetray.density.gpu.devices import has_bfloat16
from jetray.density.inference import scoring
from jetray.density.nn import attention
from jetray.density.nn.batch import REFLECTION_COUNT
from jetray.density.nn.network import Network, seed_random_generators
from jetray.density.training import checkpoint
from jetray.density.training.cuda_graphs import SummedLoss
from jetray.density.training.dataloader import JETS_PER_WINDOW, LabelledBatch, ShardLoader
from jetray.density.training.optim import build_optimizers, compute_learning_rate
from jetray.density.training.prefetch import prefetch_items
from jetray.errors import JetrayError
from jetray.seeds import derive_seed

_MAX_PREFETCH_DEPTH = 1024
_CALIBRATION_JET_COUNT = 1024


@dataclass(frozen=True)
class _PackedBatch(LabelledBatch):
    """A global batch, with this rank's jets on the device in micro-batches that fit its memory."""

    micro_batches: list[Any]  # from `Network.pack_batch`


class Trainer:
    """Trains a network, and restores the weights with the lowest validation loss at the end.

    Every rank iterates over the same global batches and processes a slice of each, so the number
    of ranks changes neither the order of the data nor the gradients, except through dropout and
    batch normalisation.

    Args:
        network: The network, on its device.
        config: The hyperparameters.
        process_group: The ranks that train `network`. None selects the default group, if any.
        standalone: Whether to train in this process alone, even if there is a default group.
    """

    def __init__(
        self,
        network: Network[Any],
        config: TrainingConfig,
        process_group: Any = None,
        standalone: bool = False,
    ) -> None:
        self.network = network.train()
        self.config = config
        self.process_group = process_group
        is_distributed = distributed.is_initialized() and not standalone
        self.rank = distributed.get_rank(process_group) if is_distributed else 0
        self.world_size = distributed.get_world_size(process_group) if is_distributed else 1
        self.summed_loss = SummedLoss(network)
        self.parallel_loss: Any = self.summed_loss
        if self.world_size > 1:
            self.parallel_loss = DistributedDataParallel(
                self.summed_loss,
                process_group=process_group,
                gradient_as_bucket_view=True,
                find_unused_parameters=network.may_have_unused_parameters,
            )
            self.parallel_loss.broadcast_buffers = False  # see `_synchronise_buffers`
        self._synchronised_buffer_names = []
        if self.world_size > 1 and network.may_update_buffers:
            state_dict = network.state_dict()  # a buffer outside it is not part of the weights
            buffer_names = (name for name, _ in network.named_buffers())
            self._synchronised_buffer_names = [name for name in buffer_names if name in state_dict]
        if config.precision == "auto":
            self.use_bfloat16 = network.is_bfloat16_safe and has_bfloat16(network.device)
        else:
            self.use_bfloat16 = config.precision == "bfloat16"
        self.use_compilation: bool | None = None  # if None, `select_paths` decides
        self.fallbacks: Fallbacks = {}
        self.parameters = list(network.parameters())
        self.max_row_count = network.compute_max_training_rows()
        self.optimizers = build_optimizers(network, config)
        self.progress = checkpoint.TrainingState()

    @property
    def precision(self) -> str:
        return "bfloat16" if self.use_bfloat16 else "float32"

    def serialise_checkpoint(self) -> bytes:
        """Return a checkpoint. Any rank may call this after any step; any world size can resume."""
        return checkpoint.serialise_checkpoint(self.progress, self.network, self.optimizers)

    def load_checkpoint(self, content: bytes) -> None:
        """Load a checkpoint. If `content` is corrupt, raise `JetrayError` and change nothing."""
        self.progress = checkpoint.load_checkpoint(content, self.network, self.optimizers)

    def fit(
        self,
        train_loader: ShardLoader,
        val_loader: ShardLoader,
        seed: int,
        snapshot_steps: Container[int] = (),
    ) -> Iterator[bool]:
        """Train, and yield after each step whether it was followed by a validation.

        Validation follows each epoch, every `config.validate_every` steps and `snapshot_steps`.
        """
        config = self.config
        progress = self.progress
        steps_per_epoch = train_loader.count_steps(config.batch_size)
        step_count = config.epochs * steps_per_epoch
        self.select_paths(step_count - progress.step)
        if progress.step == 0:
            self.calibrate_network(train_loader, seed)
        prefetch_depth = 1
        if self.network.device.type == "cuda":  # enough batches to last while a window is loaded
            batches_per_window = math.ceil(JETS_PER_WINDOW / config.batch_size)
            prefetch_depth = min(batches_per_window, _MAX_PREFETCH_DEPTH)
        packed_batches = self._iterate_batches(train_loader, seed, progress.step)
        with closing(prefetch_items(packed_batches, prefetch_depth)) as batches:
            for batch in batches:
                learning_rate = compute_learning_rate(config, (progress.step + 0.5) / step_count)
                with self._seed_step(seed):
                    loss = self._sum_over_ranks(self.step(batch, learning_rate))
                progress.loss_sum = progress.loss_sum + loss
                progress.jet_count += len(batch)
                progress.step += 1
                should_validate = (
                    progress.step % steps_per_epoch == 0
                    or progress.step % config.validate_every == 0
                    or progress.step in snapshot_steps
                )
                if should_validate:
                    self._record_validation(progress.step / steps_per_epoch, val_loader)
                yield should_validate
        self.network.load_state_dict(progress.best_weights)

    def calibrate_network(self, train_loader: ShardLoader, seed: int) -> None:
        """Show the network a sample of the training jets, which is the same on every rank."""
        if self.network.needs_calibration:
            sample = next(train_loader.iterate_batches(_CALIBRATION_JET_COUNT, seed))
            self.network.calibrate_inputs(sample.tokens)

    def select_paths(self, step_count: int) -> list[AcceleratedPath]:
        """Enable and return the accelerated paths that suit `step_count` and pass verification.

        A path that fails on any rank is disabled on all ranks, and recorded in `fallbacks`.
        """
        device = self.network.device
        paths = []
        has_flash = self.network.has_accelerated_paths and attention.supports_flash(device)
        if self.use_bfloat16 and has_flash:
            paths = [AcceleratedPath.FLASH_ATTENTION, AcceleratedPath.CUDA_GRAPHS]
            if self.use_compilation is None:
                is_worthwhile = should_compile(
                    step_count, self.config.batch_size // self.world_size
                )
                self.use_compilation = is_worthwhile and has_triton(device)
            if self.use_compilation:
                paths.append(AcceleratedPath.COMPILE)
        local_fallbacks = verify_paths(self.network.config, device, paths)
        fallbacks_by_rank = [local_fallbacks] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(fallbacks_by_rank, local_fallbacks, self.process_group)
        self.fallbacks = {}
        for fallbacks in fallbacks_by_rank:
            self.fallbacks.update(fallbacks)
        passed_paths = [path for path in paths if path not in self.fallbacks]
        if AcceleratedPath.FLASH_ATTENTION in self.fallbacks:  # the other paths depend on it
            passed_paths = []
        if paths:
            self.enable_paths(passed_paths)
        return passed_paths

    def enable_paths(self, paths: Collection[AcceleratedPath]) -> None:
        """Enable exactly `paths`. Without FlashAttention, training is in float32."""
        self.use_bfloat16 = AcceleratedPath.FLASH_ATTENTION in paths
        self.summed_loss.use_graphs = AcceleratedPath.CUDA_GRAPHS in paths
        self.use_compilation = AcceleratedPath.COMPILE in paths

    def step(self, batch: LabelledBatch, learning_rate: float) -> Tensor:
        """Update the weights with one global batch, and return this rank's summed loss."""
        with self.network.translate_errors():
            loss = self.backward(batch)
            if self.config.clip is not None:
                torch.nn.utils.clip_grad_norm_(self.parameters, self.config.clip, foreach=True)
            for optimizer in self.optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = learning_rate
                optimizer.step()
        self._synchronise_buffers()
        return loss

    def select_local_batch(self, batch: LabelledBatch) -> LabelledBatch:
        """Return this rank's jets. If `batch` is sorted by length, the ranks are balanced."""
        return batch[self.rank :: self.world_size]

    def backward(self, batch: LabelledBatch) -> Tensor:
        """Compute the gradients of the global batch's mean loss. Return this rank's summed loss."""
        packed = batch if isinstance(batch, _PackedBatch) else self._pack_batch(batch)
        # DDP averages the gradients over the ranks. Multiplying by their number gives the sum.
        scale = self.world_size / self.network.count_loss_terms(len(batch), len(batch.tokens.cells))
        # A rank without jets must join the all-reduce, so it runs a dummy jet with weight 0.
        rank_weight = 1 if self.rank < len(batch) else 0
        if not self.network.training:
            self.network.train()
        for parameter in self.parameters:
            parameter.grad = None
        losses = []
        for micro_batch in packed.micro_batches:
            # Ranks may have different numbers of micro-batches, so only the last one all-reduces.
            skip_sync = self.world_size > 1 and micro_batch is not packed.micro_batches[-1]
            with self.parallel_loss.no_sync() if skip_sync else nullcontext():
                with (
                    torch.autocast(self.network.device.type, torch.bfloat16, self.use_bfloat16),
                    enable_compilation() if self.use_compilation else nullcontext(),
                ):
                    loss = self.parallel_loss(micro_batch) * rank_weight
                (loss * scale).backward()
            losses.append(loss.detach())
        return sum(losses[1:], losses[0])

    def compute_validation_loss(self, val_loader: ShardLoader) -> float:
        """Return the mean loss per jet of `val_loader`."""
        network = self.network
        loss_sum = np.float64(0)
        windows = prefetch_items(val_loader.iterate_windows(), 1)
        for jets in map(self.select_local_batch, windows):
            loss_sum += scoring.apply_in_batches(network, network, jets.tokens, jets.labels).sum()
        total = self._sum_over_ranks(torch.tensor(loss_sum, device=network.device))
        return total.item() / val_loader.jet_count

    def _seed_step(self, seed: int) -> AbstractContextManager[None]:
        """Return a context whose random numbers depend only on `seed`, the step and the rank."""
        if not self.network.may_use_random_numbers:
            return nullcontext()
        step_seed = derive_seed(seed, "step", self.progress.step, self.rank)
        return seed_random_generators(step_seed, self.network.device)

    @torch.no_grad()
    def _synchronise_buffers(self) -> None:
        """Copy buffers, such as batch normalisation's statistics, from rank 0, which has jets.

        DDP would do so only before the next step, so ranks would validate different networks.
        """
        for buffer in map(self.network.get_buffer, self._synchronised_buffer_names):
            contiguous_buffer = buffer.contiguous()
            distributed.broadcast(contiguous_buffer, group=self.process_group, group_src=0)
            buffer.copy_(contiguous_buffer)

    def _iterate_batches(
        self, loader: ShardLoader, seed: int, start_step: int
    ) -> Iterator[_PackedBatch]:
        """Yield the batches from `start_step` to the end of the last epoch."""
        batch_size = self.config.batch_size
        start_epoch, skip_count = divmod(start_step, loader.count_steps(batch_size))
        for epoch in range(start_epoch, self.config.epochs):
            epoch_seed = derive_seed(seed, "epoch", epoch)
            for batch in loader.iterate_batches(batch_size, epoch_seed, skip_count):
                yield self._pack_batch(batch, epoch)
            skip_count = 0

    def _pack_batch(self, batch: LabelledBatch, epoch: int = 0) -> _PackedBatch:
        local_batch = self.select_local_batch(batch)
        if len(local_batch) == 0:
            local_batch = batch[:1]  # the dummy jet of `backward`
        row_count = len(local_batch) + len(local_batch.tokens.cells)
        chunk_count = min(math.ceil(row_count / self.max_row_count), len(local_batch))
        chunks = [local_batch]
        if chunk_count > 1:
            chunks = [local_batch[i::chunk_count] for i in range(chunk_count)]
        micro_batches = [self._pack_micro_batch(chunk, epoch) for chunk in chunks]
        return _PackedBatch(batch.tokens, batch.labels, batch.ids, micro_batches)

    def _pack_micro_batch(self, jets: LabelledBatch, epoch: int) -> Any:
        reflection_ids = (jets.ids + epoch) % REFLECTION_COUNT if self.config.reflections else None
        return self.network.pack_batch(jets.tokens, jets.labels, self.use_bfloat16, reflection_ids)

    def _record_validation(self, epoch: float, val_loader: ShardLoader) -> None:
        """Validate, append the losses to the history, and keep the weights if they are the best."""
        progress = self.progress
        val_loss = self.compute_validation_loss(val_loader)
        train_loss = progress.loss_sum.item() / progress.jet_count
        progress.loss_sum = torch.zeros_like(progress.loss_sum)
        progress.jet_count = 0
        if not math.isfinite(train_loss + val_loss):
            raise JetrayError(
                f"Training diverged by step {progress.step}: the loss is {train_loss + val_loss}. "
                "Lower the learning rate."
            )
        progress.history.append(
            {"step": progress.step, "epoch": epoch, "train_loss": train_loss, "val_loss": val_loss}
        )
        if progress.best["step"] == progress.step:
            progress.best_weights = checkpoint.copy_tensors(self.network.state_dict())

    def _sum_over_ranks(self, value: Tensor) -> Tensor:
        """All-reduce `value` in place. NCCL does so asynchronously, so the host does not wait."""
        if self.world_size > 1:
            distributed.all_reduce(value, group=self.process_group)
        return value
