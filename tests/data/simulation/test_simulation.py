import subprocess
import sys
from functools import cache
from importlib.util import find_spec

import awkward as ak
import numpy as np
import pytest

from jetray import BUNDLED_SAMPLE
from jetray.data.simulation import PROCESSES, simulate_jets
from jetray.data.simulation.clustering import compute_substructure
from jetray.data.simulation.detector import simulate_detector
from jetray.data.simulation.kinematics import build_four_vectors, compute_pt_eta_phi
from jetray.data.simulation.records import CandidateType, Particles, Truth
from jetray.data.simulation.selection import match_parents
from jetray.errors import JetrayError
from jetray.jet_classes import CLASSES

needs_extra = pytest.mark.skipif(
    not (find_spec("pythia8mc") and find_spec("fastjet")), reason="needs the simulate extra"
)

JETCLASS_MULTIPLICITY = {"qcd": 35.3, "w": 32.2, "z": 33.8, "top": 50.9, "hgg": 56.4}
FLAGS = ["isChargedHadron", "isNeutralHadron", "isPhoton", "isElectron", "isMuon"]


def make_branch_types(prefix, names, dtype):
    return {f"{prefix}_{name}": dtype for name in names.split()}


JETCLASS_TYPES = (
    make_branch_types(
        "part", "px py pz energy deta dphi d0val d0err dzval dzerr charge", "var * float32"
    )
    | make_branch_types("part", " ".join(FLAGS), "var * int32")
    | make_branch_types("label", "QCD", "float32")
    | make_branch_types("label", "Hbb Hcc Hgg H4q Hqql", "bool")
    | make_branch_types("label", "Zqq Wqq Tbqq Tbl", "int32")
    | make_branch_types("jet", "pt eta phi energy nparticles sdmass tau1 tau2 tau3 tau4", "float32")
    | make_branch_types(
        "aux", "genpart_eta genpart_phi genpart_pid genpart_pt truth_match", "float32"
    )
)


@cache
def simulate_sample(class_name):
    return simulate_jets(class_name, 150, seed=7)


def compute_median(values):
    return np.median(ak.to_numpy(values))


def make_single_particle_events(pid, charge, pt, count=20_000, vertex=(0, 0, 0)):
    """Return `count` events, each with one identical particle whose momentum is along x."""
    return Particles(
        event=np.arange(count),
        pid=np.full(count, pid),
        charge=np.full(count, float(charge)),
        momentum=np.tile([pt, 0.0, 0.0, pt], (count, 1)),
        vertex=np.tile(np.array(vertex, float), (count, 1)),
    )


@needs_extra
@pytest.mark.parametrize("class_name", PROCESSES)
class TestSimulatedSample:
    def test_output_has_jetclass_branches_and_one_label(self, class_name):
        jets = simulate_sample(class_name)
        expected_types = JETCLASS_TYPES | {"event_no": "int64"}
        if class_name in ("quark", "gluon"):
            expected_types |= make_branch_types("label", "Quark Gluon", "int32")
        types = {field: str(jets[field].type.content) for field in jets.fields}
        assert len(jets) == 150
        assert len(JETCLASS_TYPES) == 41
        assert types == expected_types
        for label in (field for field in jets.fields if field.startswith("label_")):
            assert ak.all(jets[label] == (label == f"label_{CLASSES[class_name].label}"))

    def test_jets_pass_kinematic_selection(self, class_name):
        jets = simulate_sample(class_name)
        assert ak.all((jets.jet_pt >= 500) & (jets.jet_pt <= 1000) & (abs(jets.jet_eta) <= 2))
        assert 590 < ak.mean(jets.jet_pt) < 660

    def test_constituents_sum_to_jet_in_descending_pt(self, class_name):
        jets = simulate_sample(class_name)
        px, py = ak.sum(jets.part_px, axis=1), ak.sum(jets.part_py, axis=1)
        pt = np.hypot(jets.part_px, jets.part_py)
        assert ak.all(pt[:, 1:] <= pt[:, :-1] * (1 + 1e-6))
        assert ak.all(ak.num(pt) == jets.jet_nparticles)
        assert ak.all(abs(np.hypot(px, py) / jets.jet_pt - 1) < 1e-5)
        assert ak.all(abs(ak.sum(jets.part_energy, axis=1) / jets.jet_energy - 1) < 1e-5)

    def test_relative_coordinates_follow_jetclass(self, class_name):
        jets = simulate_sample(class_name)
        eta = np.arcsinh(jets.part_pz / np.hypot(jets.part_px, jets.part_py))
        dphi = np.arctan2(jets.part_py, jets.part_px) - jets.jet_phi
        assert ak.all(abs(jets.part_deta - (eta - jets.jet_eta) * np.sign(jets.jet_eta)) < 1e-5)
        assert ak.all(abs(jets.part_dphi - np.arctan2(np.sin(dphi), np.cos(dphi))) < 1e-5)

    def test_flags_agree_with_charges_and_tracks(self, class_name):
        jets = simulate_sample(class_name)
        is_neutral = (jets.part_isPhoton + jets.part_isNeutralHadron) == 1
        assert ak.all(sum(jets[f"part_{flag}"] for flag in FLAGS) == 1)
        assert ak.all(abs(jets.part_charge) == ~is_neutral)
        assert ak.all((jets.part_d0err == 0) == is_neutral)


@needs_extra
@pytest.mark.parametrize(
    ("class_name", "mass", "pid", "codes"),
    [
        ("top", 173.0, 6, {11, 12}),
        ("w", 80.4, 24, {21, 22}),
        ("z", 91.2, 23, {31, 32, 33}),
        ("hgg", 125.0, 25, {44}),
    ],
)
def test_signal_jets_match_parent_mass_and_momentum(class_name, mass, pid, codes):
    jets = simulate_sample(class_name)
    assert compute_median(jets.jet_sdmass) == pytest.approx(mass, rel=0.09)
    assert compute_median(jets.jet_pt / jets.aux_genpart_pt) == pytest.approx(1, abs=0.05)
    assert compute_median(abs(jets.jet_eta - jets.aux_genpart_eta)) < 0.03
    assert compute_median(abs(jets.jet_phi - jets.aux_genpart_phi)) < 0.03
    assert set(abs(jets.aux_genpart_pid).tolist()) == {pid}
    assert set(jets.aux_truth_match.tolist()) == codes


@needs_extra
def test_substructure_distinguishes_prong_count_and_colour_charge():
    def compute_tau_ratio(jets, n):
        jets = jets[jets.jet_nparticles > n]
        return compute_median(jets[f"jet_tau{n}"] / jets[f"jet_tau{n - 1}"])

    qcd, w, top, quark, gluon = map(simulate_sample, ("qcd", "w", "top", "quark", "gluon"))
    assert compute_tau_ratio(w, 2) < 0.75 * compute_tau_ratio(qcd, 2)
    assert compute_tau_ratio(top, 3) < 0.8 * compute_tau_ratio(qcd, 3)
    assert 1.3 < ak.mean(gluon.jet_nparticles) / ak.mean(quark.jet_nparticles) < 9 / 4
    assert set(gluon.aux_genpart_pid.tolist()) == {21}
    assert set(abs(quark.aux_genpart_pid).tolist()) <= {1, 2, 3}


@needs_extra
def test_reclustering_returns_one_identical_jet():
    import fastjet

    definition = fastjet.JetDefinition(fastjet.antikt_algorithm, 0.8)
    for jet in simulate_sample("top")[:20].tolist():
        momenta = zip(*(jet[f"part_{axis}"] for axis in ("px", "py", "pz", "energy")), strict=True)
        sequence = fastjet.ClusterSequence([fastjet.PseudoJet(*p) for p in momenta], definition)
        (actual,) = sequence.inclusive_jets()
        assert actual.pt() == pytest.approx(jet["jet_pt"], rel=1e-5)


@needs_extra
def test_compute_substructure_matches_closed_form():
    # Two equal prongs 0.4 apart; the same with a soft particle far out; one particle.
    pt = np.array([300, 300, 300, 300, 5, 600.0])
    phi = np.array([-0.2, 0.2, -0.2, 0.2, 0.75, 0])
    mass, taus = compute_substructure(
        build_four_vectors(pt, np.zeros(6), phi), np.array([2, 3, 1]), 0.8
    )
    assert mass == pytest.approx([600 * np.sin(0.2), 600 * np.sin(0.2), 0], abs=1e-4)
    assert taus[0] == pytest.approx([0.2 / 0.8, 0, 0, 0], abs=1e-6)
    assert taus[1, 1] == pytest.approx(5 * 0.55 / (605 * 0.8), rel=0.05)
    assert not taus[2].any()


@needs_extra
def test_seed_determines_jets_and_event_numbers():
    first = simulate_sample("w")
    other = simulate_jets("w", 20, seed=8)
    assert simulate_jets("w", 20, seed=7).tolist() == first[:20].tolist()
    assert not set(other.jet_pt.tolist()) & set(first.jet_pt.tolist())
    assert not set(other.event_no.tolist()) & set(first.event_no.tolist())


@needs_extra
def test_jets_with_equal_event_number_are_back_to_back():
    jets = simulate_sample("w")
    is_same_event = jets.event_no[1:] == jets.event_no[:-1]
    assert ak.sum(is_same_event) > 20
    assert compute_median(np.cos(jets.jet_phi[1:] - jets.jet_phi[:-1])[is_same_event]) < -0.95


@needs_extra
def test_simulate_jets_prints_nothing():
    code = "from jetray.data.simulation import simulate_jets; simulate_jets('hgg', 1, 0)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    assert result.stdout + result.stderr == b""


def test_match_parents_requires_all_partons_in_cone_and_same_event():
    def make_momenta(*phi):
        return build_four_vectors(np.full(len(phi), 300.0), np.zeros(len(phi)), np.array(phi))

    truth = Truth(
        event=np.array([0, 1]),
        pid=np.array([24, 24]),
        momentum=make_momenta(3.1, 3.1),
        parton_pid=np.array([[2, -1], [2, -1]]),
        # Each pair of partons spans phi = pi.
        parton_momentum=np.stack([make_momenta(3.0, -2.5), make_momenta(3.0, -2.3)]),
    )
    actual = match_parents(np.array([0, 1, 2]), make_momenta(3.1, 3.1, 3.1), truth)
    assert actual.tolist() == [0, -1, -1]


def test_calorimeter_has_documented_resolution():
    particles = make_single_particle_events(130, 0, pt=100.0)
    candidates = simulate_detector(particles, np.random.default_rng(0))
    assert set(candidates.candidate_type) == {CandidateType.NEUTRAL_HADRON}
    assert candidates.momentum[:, 3].mean() == pytest.approx(100, rel=0.01)
    assert candidates.momentum[:, 3].std() == pytest.approx(np.hypot(15, 5), rel=0.03)


def test_detector_reconstructs_charged_hadron_as_track_or_deposit():
    particles = make_single_particle_events(-211, -1, pt=50.0, vertex=(10, -2, 3))
    candidates = simulate_detector(particles, np.random.default_rng(0))
    is_track = candidates.candidate_type == CandidateType.CHARGED_HADRON
    assert candidates.event.tolist() == particles.event.tolist()
    assert is_track.mean() == pytest.approx(0.92, abs=0.01)
    assert compute_pt_eta_phi(candidates.momentum)[0].mean() == pytest.approx(50, rel=0.01)
    mean_d0_dz = candidates.displacement[is_track][:, [0, 2]].mean(axis=0)
    assert mean_d0_dz == pytest.approx([2, 3], abs=0.01)
    assert set(candidates.charge[is_track]) == {-1}


@pytest.mark.parametrize(("pid", "pt"), [(12, 100.0), (22, 0.1), (22, 0.0)])
def test_detector_ignores_neutrinos_and_soft_photons(pid, pt):
    particles = make_single_particle_events(pid, 0, pt, count=100)
    assert len(simulate_detector(particles, np.random.default_rng(0)).event) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("hbb", 10, 0), "Cannot simulate 'hbb'"),
        (("top", 0, 0), "number of jets"),
        (("top", 2.5, 0), "number of jets"),
        (("top", 10, -1), "seed"),
    ],
)
def test_simulate_jets_rejects_invalid_arguments(arguments, message):
    with pytest.raises(JetrayError, match=message):
        simulate_jets(*arguments)


def test_simulate_jets_reports_install_command_without_pythia(monkeypatch):
    monkeypatch.setitem(sys.modules, "pythia8mc", None)
    with pytest.raises(JetrayError, match="pip install pythia8mc fastjet"):
        simulate_jets("top", 10, 0)


@pytest.mark.parametrize(("class_name", "multiplicity"), JETCLASS_MULTIPLICITY.items())
def test_bundled_sample_resembles_jetclass(class_name, multiplicity):
    paths = BUNDLED_SAMPLE.glob(f"*/{CLASSES[class_name].prefix}_*.parquet")
    splits = [ak.from_parquet(path) for path in paths]
    jets = ak.concatenate(splits)
    events = [set(split.event_no.tolist()) for split in splits]
    assert sorted(map(len, splits)) == [350, 700, 2450]
    assert sum(map(len, events)) == len(set.union(*events))
    assert ak.mean(ak.num(jets.part_deta_q1)) == pytest.approx(multiplicity, rel=0.15)
    assert ak.mean(jets.jet_pt) == pytest.approx(620, abs=15)


def test_bundled_sample_is_small():
    assert 0 < sum(path.stat().st_size for path in BUNDLED_SAMPLE.rglob("*.*")) < 6e6
