"""Random source files in JetClass's layout, and a study small enough to run on them."""

import awkward as ak
import numpy as np

from jetray.data.writers import write_branches
from jetray.jet_classes import CLASSES, SPLITS
from jetray.storage.directory import Directory

TINY_STUDY = [
    "data.signals=top",
    *(
        f"{stage}.{setting}"
        for stage in ("density", "classifier")
        for setting in (
            "network.width=16",
            "network.layers=1",
            "network.feedforward=16",
            "training.epochs=2",
            "training.batch_size=16",
        )
    ),
    "synthetic.train_jets=151",
    "synthetic.val_jets=33",
    "synthetic.test_jets=201",
    "controls.jets=60",
    "controls.checkpoints=2",
    "controls.source_epochs=2",
    "emd.jets=41",
]


def make_jet_table(class_name, counts, seed=0, **columns):
    """Return random jets. `counts` lists their constituent counts, or is the number of jets.

    Top jets are wider than the others.
    """
    generator = np.random.default_rng([seed, *class_name.encode()])
    counts = 1 + generator.poisson(12, counts) if isinstance(counts, int) else np.array(counts)
    axis_eta, axis_phi = generator.uniform([[-2], [-np.pi]], [[2], [np.pi]], (2, len(counts)))
    pt = ak.unflatten(0.5 + generator.exponential(20, counts.sum()), counts)
    pt = ak.sort(pt, ascending=False)
    width = 0.25 if class_name == "top" else 0.1
    eta = axis_eta + ak.unflatten(generator.normal(0, width, counts.sum()), counts)
    phi = axis_phi + ak.unflatten(generator.normal(0, width, counts.sum()), counts)
    directions = {"px": np.cos(phi), "py": np.sin(phi), "pz": np.sinh(eta), "energy": np.cosh(eta)}
    kinematics = {f"part_{key}": pt * values for key, values in directions.items()}
    kinematics |= {"jet_eta": axis_eta, "jet_phi": axis_phi}
    kinematics = {key: ak.values_astype(values, np.float32) for key, values in kinematics.items()}
    labels = {
        f"label_{CLASSES[name].label}": np.full(len(counts), name == class_name)
        for name in ("qcd", "top", "w")
    }
    return ak.Array(kinematics | labels | columns)


def write_table(table, path):
    write_branches(table, Directory(path.parent), path.name, path.suffix[1:])
    return path


def write_data_set(directory, train=101, val=21, test=41):
    """Write QCD jets as ROOT, and top jets as Parquet with one more training jet."""
    jet_counts = {"train": train, "val": val, "test": test}
    for seed, (split, (directory_name, file_numbers)) in enumerate(SPLITS.items()):
        for class_name, suffix in (("qcd", "root"), ("top", "parquet")):
            jet_count = jet_counts[split]
            if (class_name, split) == ("top", "train"):
                jet_count += 1
            file_name = f"{CLASSES[class_name].prefix}_{file_numbers[0]:03d}.{suffix}"
            table = make_jet_table(class_name, jet_count, seed)
            write_table(table, directory / directory_name / file_name)
    return directory


def format_set_options(overrides):
    return [argument for override in overrides for argument in ("--set", override)]
