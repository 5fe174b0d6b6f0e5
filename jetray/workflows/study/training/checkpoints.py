"""When training saves a checkpoint, and which one it resumes from."""

import time

from jetray.console import get_logger
from jetray.density.training.trainer import Trainer
from jetray.errors import JetrayError
from jetray.storage.stage import Stage, get_checkpoint_path

logger = get_logger(__name__)

MIN_SAVE_INTERVAL_SECONDS = 60.0
MAX_SAVE_TIME_FRACTION = 0.02  # so large networks on slow storage are saved less often


class CheckpointManager:
    """Keeps the last two checkpoints, so that a corrupt one loses few steps."""

    def __init__(self, stage: Stage, trainer: Trainer) -> None:
        self._stage = stage
        self._trainer = trainer
        self._next_save_time = time.monotonic() + MIN_SAVE_INTERVAL_SECONDS

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_save_time

    def save_checkpoint(self) -> None:
        start_time = time.monotonic()
        path = get_checkpoint_path(self._trainer.progress.step)
        self._stage.directory.write(path, self._trainer.serialise_checkpoint())
        older_paths = [other for other in self._stage.list_checkpoint_paths() if other < path]
        for older_path in older_paths[:-1]:
            self._stage.directory.remove(older_path)
        save_seconds = time.monotonic() - start_time
        interval = max(MIN_SAVE_INTERVAL_SECONDS, save_seconds / MAX_SAVE_TIME_FRACTION)
        self._next_save_time = start_time + interval

    def restore_latest(self) -> None:
        """Restore the newest valid checkpoint. If there is none, training starts from step 0."""
        for path in reversed(self._stage.list_checkpoint_paths()):
            try:
                self._trainer.load_checkpoint(self._stage.directory.read(path))
            except JetrayError as error:
                logger.warning(f"Skipping {self._stage.directory}/{path}. {error}")
            else:
                return
