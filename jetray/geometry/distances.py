"""`jetray.emd` and `jetray.emds`."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal, Unpack, overload

import numpy as np

from jetray.errors import JetrayError
from jetray.geometry.centring import EventTable, load_tables
from jetray.geometry.inputs import convert_to_float_array, convert_to_table, wrap_single_event
from jetray.geometry.metric import SPHERE, Metric
from jetray.geometry.options import DistanceOptions, EmdKeywords, MatrixKeywords
from jetray.geometry.pairwise import EventPairs
from jetray.geometry.records import MAX_FEATURE_COUNT, has_fields
from jetray.geometry.solver.kernels import solve_table_pair
from jetray.geometry.solver.transport import solve_event_transport, solve_transport
from jetray.jets import Jets
from jetray.ragged import Array

_JET_NAMES = "The first jet", "The second jet"
_NAME_FORMATTERS: list[Callable[[int], str]] = [name.format for name in _JET_NAMES]


@overload
def emd(
    a: Any,
    b: Any,
    R: float = ...,
    beta: float = ...,
    norm: bool = ...,
    *,
    centre: bool | None = ...,
    dists: Any = ...,
    return_flow: Literal[False] = ...,
    **options: Unpack[EmdKeywords],
) -> float: ...
@overload
def emd(
    a: Any,
    b: Any,
    R: float = ...,
    beta: float = ...,
    norm: bool = ...,
    *,
    centre: bool | None = ...,
    dists: Any = ...,
    return_flow: Literal[True],
    **options: Unpack[EmdKeywords],
) -> tuple[float, Array]: ...
@overload
def emd(
    a: Any,
    b: Any,
    R: float = ...,
    beta: float = ...,
    norm: bool = ...,
    *,
    centre: bool | None = ...,
    dists: Any = ...,
    return_flow: bool,
    **options: Unpack[EmdKeywords],
) -> float | tuple[float, Array]: ...
def emd(
    a: Any,
    b: Any,
    R: float = 1.0,
    beta: float = 1.0,
    norm: bool = False,
    *,
    centre: bool | None = None,
    dists: Any = None,
    return_flow: bool = False,
    **options: Unpack[EmdKeywords],
) -> float | tuple[float, Array]:
    """Return the exact Energy Mover's Distance between two events (arXiv:1902.02346).

        EMD = min Σ f_ij (θ_ij / R)^β + |ΣE − ΣE′|

    The minimum is over flows f ≥ 0 that move all of the lighter event's weight. No 1/β root is
    taken.

    Args:
        a, b: (n, 3) and (m, 3) arrays of pT, rapidity and φ, whose further columns are ignored; or
            one-jet slices of `Jets`, such as `jets[3:4]`.
        R: The unit of the angular distance θ.
        beta: The exponent β.
        norm: Divide each event by its total weight first.
        centre: By default, `Jets` are centred on their axes, unless they are whole events or come
            from `prepare`; arrays are not. True centres every input, and False none.
        dists: An (n, m) matrix that replaces (θ / R)^β. The events may then be vectors of weights.
        return_flow: Also return f.
        **options: `measure`, `coords`, `periodic_phi`, `gdim` and `mask`, as in `Metric`; and
            `n_jobs` and `verbose`, as in `emds`.

    Returns:
        The EMD, or with `return_flow` the EMD and the (n, m) flow. If the totals differ, the flow
        has one more row or column, for the dummy particle that balances the lighter event.

    Raises:
        JetrayError: If an event or an option is invalid, or no solver can bound its error.

    Example:
        >>> round(emd([[100, 0, 0]], [[80, 0.3, 0]], R=0.5), 9)
        68.0
    """
    try:
        parsed_options = _parse_options_cached(R, beta, norm, centre, **options)
    except TypeError:  # an argument is not hashable
        parsed_options = _parse_options(R, beta, norm, centre, **options)
    metric = parsed_options.metric
    if dists is not None:
        if metric != Metric(norm=metric.norm) or centre:
            raise JetrayError(
                "dists replaces the ground cost, so only norm applies. Pass dists=(θ / R)**beta."
            )
        a, b = map(_convert_to_weight_table, (a, b), _JET_NAMES)
    elif not (return_flow or centre or parsed_options.verbose):
        if _is_kernel_compatible(a) and _is_kernel_compatible(b):
            value = solve_table_pair(a, b, metric.packing_options, metric.cost_parameters)
        else:
            value = _solve_converted_pair(a, b, metric)
        if value == value:  # not NaN
            return value
    tables = load_event_pair(a, b, parsed_options)
    if dists is None and not return_flow:
        pairs = EventPairs(*(table.to_packed_events(metric) for table in tables))
        pairs.index_offsets = 0, 1
        index = np.array([0])
        return pairs.compute_distances(index, index).item()
    value, flow = _compute_flow(tables, metric, dists)
    return (value, flow) if return_flow else value


def emds(
    events: Any,
    others: Any = None,
    R: float = 1.0,
    beta: float = 1.0,
    norm: bool = False,
    threads: int | None = None,
    *,
    centre: bool | None = None,
    **options: Unpack[EmdKeywords],
) -> Array:
    """Return the matrix of `emd` within `events`, or between two sets (arXiv:1902.02346).

    Args:
        events, others: `Jets`, an awkward array, a zero-padded (events, particles, 3) array, or a
            list of arrays.
        R, beta, norm: As in `emd`.
        threads: The number of threads; by default, one for each core.
        centre: By default, `Jets` are centred on their axes, unless they are whole events or come
            from `prepare`; arrays are not. True centres every input, and False none.
        **options: Those of `emd`. As in EnergyFlow, `n_jobs` is an alias of `threads`, with −1 for
            all cores, and `verbose=1` prints the progress.

    Returns:
        An (events, others) array, or a symmetric (events, events) array if `others` is None.

    Raises:
        JetrayError: If an event or an option is invalid, or no solver can bound its error.

    Example:
        >>> emds([[[1, 0, 0]], [[1, 0.3, 0.4]]]).round(9).tolist()
        [[0.0, 0.5], [0.5, 0.0]]
    """
    parsed_options = DistanceOptions.from_options(
        threads, centre, R=R, beta=beta, norm=norm, **options
    )
    return parsed_options.load_pairs(events, others).compute_matrix(parsed_options.threads)


def resolve_distances(distances: Any, options: MatrixKeywords) -> Any:
    """Return `emds(distances, **options)` for `Jets`, and a matrix of distances unchanged."""
    if isinstance(distances, Jets):
        return emds(distances, **options)
    if options:
        raise JetrayError(
            f"Options of emds ({', '.join(options)}) apply only if distances is Jets, not a matrix."
        )
    return distances


def load_event_pair(a: Any, b: Any, options: DistanceOptions) -> list[EventTable]:
    """Return the two arguments of `emd` after centring."""
    inputs = list(map(wrap_single_event, (a, b), _JET_NAMES))
    tables = load_tables(inputs, options.metric, options.centre, _NAME_FORMATTERS)
    options.print_summary(tables)
    return tables


def _parse_options(
    R: float, beta: float, norm: bool, centre: bool | None, **options: Any
) -> DistanceOptions:
    if "threads" in options:
        raise JetrayError("emd solves one pair, and has no option 'threads'. For many, use emds.")
    return DistanceOptions.from_options(centre=centre, R=R, beta=beta, norm=norm, **options)


_parse_options_cached = lru_cache(maxsize=64)(_parse_options)  # parsing is slower than a small EMD


def _is_kernel_compatible(event: Any) -> bool:
    """Return whether `solve_table_pair` accepts `event` without conversion."""
    return (
        type(event) is np.ndarray
        and event.ndim == 2
        and event.dtype == float
        and event.flags.carray
        and event.shape[1] <= MAX_FEATURE_COUNT
    )


def _solve_converted_pair(a: Any, b: Any, metric: Metric) -> float:
    """Return `solve_table_pair` of two array-likes, or NaN if they need `load_event_pair`."""
    for event in (a, b):
        if isinstance(event, Jets) or (metric.space == SPHERE and has_fields(event, ndim=2)):
            return np.nan
    a, b = (
        convert_to_table(event, 1 + metric.coordinate_count, name).copy()
        for event, name in zip((a, b), _JET_NAMES, strict=True)
    )
    return solve_table_pair(a, b, metric.packing_options, metric.cost_parameters)


def _compute_flow(tables: list[EventTable], metric: Metric, dists: Any) -> tuple[float, Array]:
    """Return the EMD and the flow, whose rows and columns are in the particles' input order."""
    a, b = (table.to_packed_events(metric) for table in tables)
    rows, columns = a.origins, b.origins
    n, m = (len(table.table) for table in tables)
    costs = None if dists is None else _validate_costs(dists, n, m)[np.ix_(rows, columns)]
    try:
        if costs is None:
            value, plan = solve_event_transport(a.particles, b.particles, metric)
        else:
            value, plan = solve_transport(a.particles[:, 0], b.particles[:, 0], costs, metric.norm)
    except JetrayError as error:
        raise JetrayError(f"These two jets: {error}.") from None
    flow = np.zeros((n + plan.shape[0] - len(rows), m + plan.shape[1] - len(columns)))
    if plan.shape[0] > len(rows):
        rows = np.append(rows, n)
    if plan.shape[1] > len(columns):
        columns = np.append(columns, m)
    flow[rows[:, None], columns] = plan
    return value, flow


def _convert_to_weight_table(event: Any, name: str) -> Array:
    """Return a (particles, 3) table of the weights of `event`, with zero coordinates."""
    if isinstance(event, Jets):
        event = wrap_single_event(event, name)[0]
    values = convert_to_float_array(event, name)
    weights = convert_to_table(values[:, None] if values.ndim == 1 else values, 1, name)
    return np.concatenate([weights, np.zeros((len(weights), 2))], axis=1)


def _validate_costs(dists: Any, n: int, m: int) -> Array:
    costs = convert_to_float_array(dists, "dists")
    if costs.shape != (n, m):
        raise JetrayError(f"dists has the shape {costs.shape}, but the jets need {(n, m)}.")
    if not ((costs >= 0) & (costs < np.inf)).all():
        raise JetrayError("dists must be finite and not negative.")
    return costs
