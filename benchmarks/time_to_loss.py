"""The CPU time that the `demo` density needs to reach the validation loss of the `paper` preset.

python -m benchmarks.time_to_loss [--data DIRECTORY] [--jets 1000] [--class-name qcd]

The directory has JetClass's layout. Training `paper` takes about half an hour on one core.
"""

import argparse
import time
from typing import NamedTuple

from benchmarks.splits import build_shard_loader, read_splits
from benchmarks.table import print_note
from benchmarks.timing import restart_on_one_core
from jetray.config import load_study_config
from jetray.data.files import BUNDLED_SAMPLE
from jetray.density.model_config import ModelConfig
from jetray.density.nn.transformer import build_transformer
from jetray.density.tokenizer import Binning, Tokens
from jetray.density.training.trainer import Trainer


class TrainingResult(NamedTuple):
    loss: float  # the lowest validation loss, in nats per jet
    cpu_seconds: float  # including validations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=BUNDLED_SAMPLE)
    parser.add_argument("--jets", type=int, default=1000)
    parser.add_argument("--class-name", default="qcd")
    options = parser.parse_args()
    restart_on_one_core()
    splits = read_splits(options.data, (options.class_name,))
    train, val, _ = (split[options.class_name][: options.jets] for split in splits)
    compare_with_paper(train_density("paper", train, val), train, val)


def compare_with_paper(paper: TrainingResult, train: Tokens, val: Tokens) -> None:
    train_density("demo", train[:64], val[:64], "density.training.epochs=1")  # a warm-up
    for epoch_count in (1, 2, 4, 8):
        demo = train_density("demo", train, val, f"density.training.epochs={epoch_count}")
        speedup = paper.cpu_seconds / demo.cpu_seconds
        print_note(
            f"Epochs: {epoch_count}. Loss {demo.loss:.1f} in {demo.cpu_seconds:.1f} s, against "
            f"{paper.loss:.1f} in {paper.cpu_seconds:.0f} s: {speedup:.0f}× less"
        )


def train_density(preset: str, train: Tokens, val: Tokens, *overrides: str) -> TrainingResult:
    config = load_study_config(preset, overrides).density
    network = build_transformer(ModelConfig(("jets",), Binning(), config.network, config.head))
    trainer = Trainer(network, config.training)
    start_time = time.process_time()
    for _ in trainer.fit(build_shard_loader(train), build_shard_loader(val), seed=0):
        pass
    result = TrainingResult(trainer.progress.best["val_loss"], time.process_time() - start_time)
    losses = " ".join(f"{record['val_loss']:.1f}" for record in trainer.progress.history)
    print_note(f"{preset}: {losses}")
    return result


if __name__ == "__main__":
    main()
