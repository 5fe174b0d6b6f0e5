"""The public names of `jetray`. `__init__.py` imports each one on first use."""

from . import observables as observables
from .classifier import Classifier as Classifier
from .classifier import load_classifier as load_classifier
from .data.arrays import to_jets as to_jets
from .data.clustering import cluster as cluster
from .data.files import BUNDLED_SAMPLE as BUNDLED_SAMPLE
from .data.read import read as read
from .errors import JetrayError as JetrayError
from .geometry.analysis.dimension import correlation_dimension as correlation_dimension
from .geometry.analysis.dimension import leading_log_dimension as leading_log_dimension
from .geometry.analysis.medoids import k_medoids as k_medoids
from .geometry.analysis.neighbours import KnnTagger as KnnTagger
from .geometry.analysis.neighbours import nearest as nearest
from .geometry.analysis.reductions import emd_histogram as emd_histogram
from .geometry.analysis.reductions import emd_moments as emd_moments
from .geometry.analysis.representatives import representative_jets as representative_jets
from .geometry.analysis.tsne import embed as embed
from .geometry.distances import emd as emd
from .geometry.distances import emds as emds
from .geometry.preprocessing import prepare as prepare
from .jet_files import write_jets as write_jets
from .jets import Jets as Jets
from .matrix import open_matrix as open_matrix
from .model import Model as Model
from .model import load_model as load_model
from .plots import plot_anomalies as plot_anomalies
from .plots import plot_dimension as plot_dimension
from .plots import plot_histogram as plot_histogram
from .plots import plot_jet as plot_jet
from .plots import plot_map as plot_map
from .plots import plot_transport as plot_transport
from .plots import save_map as save_map
from .stats.roc_result import compute_roc as compute_roc
from .workflows.explore.run import explore as explore
from .workflows.study.compare import compare_tagger as compare_tagger
from .workflows.study.roc_plot import plot_roc as plot_roc

__version__: str
