"""The hard process of each class of jet, as Pythia settings."""

from dataclasses import dataclass

from jetray.errors import JetrayError, suggest_name

_W_TO_QUARKS = ("24:onMode = off", "24:onIfAny = 1 2 3 4 5")


@dataclass(frozen=True)
class Process:
    """A hard process with two candidate jets in every event.

    Attributes:
        settings: Pythia commands that enable the process.
        parent_pids: Absolute PDG codes of the particles that a jet must match. If empty,
            every jet is accepted.
        bias_power: Events are sampled in proportion to the cross section times pT-hat to this
            power, which gives all classes the jet pT spectrum of JetClass.
    """

    settings: tuple[str, ...]
    parent_pids: tuple[int, ...]
    bias_power: float


PROCESSES = {
    # Without gg -> gg, the fraction of gluon jets is close to that in JetClass's Z + jets.
    "qcd": Process(("HardQCD:qg2qg = on", "HardQCD:qq2qq = on"), parent_pids=(), bias_power=1.3),
    "top": Process(
        ("Top:gg2ttbar = on", "Top:qqbar2ttbar = on", *_W_TO_QUARKS),
        parent_pids=(6,),
        bias_power=0.2,
    ),
    "w": Process(
        ("WeakDoubleBoson:ffbar2WW = on", *_W_TO_QUARKS), parent_pids=(24,), bias_power=0.3
    ),
    "z": Process(
        (
            "WeakDoubleBoson:ffbar2gmZgmZ = on",
            "WeakZ0:gmZmode = 2",
            "23:onMode = off",
            "23:onIfAny = 1 2 3 4 5",
        ),
        parent_pids=(23,),
        bias_power=0.3,
    ),
    # Pythia has no Higgs pair production, so the second is another spin-0 boson of equal mass.
    "hgg": Process(
        (
            "Higgs:useBSM = on",
            "HiggsBSM:ffbar2A3H1 = on",
            "HiggsA3:coup2H1Z = 1",
            *(
                f"{boson}:{setting}"
                for boson in (25, 36)
                for setting in ("m0 = 125", "onMode = off", "onIfMatch = 21 21")
            ),
        ),
        parent_pids=(25, 36),
        bias_power=0.1,
    ),
    "quark": Process(("HardQCD:qq2qq = on",), parent_pids=(1, 2, 3), bias_power=0.3),
    "gluon": Process(("HardQCD:gg2gg = on",), parent_pids=(21,), bias_power=1.5),
}


def get_process(class_name: str) -> Process:
    """Return the process that generates jets of the class `class_name`."""
    if class_name not in PROCESSES:
        raise JetrayError(f"Cannot simulate {class_name!r}. {suggest_name(class_name, PROCESSES)}")
    return PROCESSES[class_name]
