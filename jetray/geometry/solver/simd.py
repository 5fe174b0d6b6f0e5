"""Eight-lane SIMD vectors for Numba. LLVM lowers them to the instructions of the host CPU.

No operation checks bounds: arrays must be contiguous, and padded to a multiple of `LANES`.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

LANES = 8
# The ordered range: reinterpreted as float64, these integers are normal and keep their order.
ORDERED_MIN = 2**52
ORDERED_MAX = 2**63 - 2**53

# Only AVX-512 has mask registers and a minimum of 64-bit integers. The flag affects only speed.
_HAS_AVX512 = binding.get_host_cpu_features().get("avx512f", False)

# Kernels allocate nothing, so they need no reference counts, which would be atomic operations.
# A kernel must never return an array to ordinary Numba code, which would free it twice.
_KERNEL_OPTIONS: Any = {"_nrt": False, "nogil": True, "error_model": "numpy"}
_INLINE_OPTIONS: Any = _KERNEL_OPTIONS | {
    "forceinline": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}

_INT64_VECTOR = ir.VectorType(ir.IntType(64), LANES)
_INT32_VECTOR = ir.VectorType(ir.IntType(32), LANES)
_FLOAT64_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_FLOAT32_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_FLOAT32_ONE_BITS = 127 << 23  # the bit pattern of 1.0
_FLOAT32_EXPONENT_STEP = 1 << 23  # added to a bit pattern, it doubles the value


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` without reference counts or the GIL, and cache it on disk."""
    return numba.njit(cache=True, **_KERNEL_OPTIONS)(function)


def compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for inlining into kernels. Python code cannot call the result."""
    return numba.njit(**_INLINE_OPTIONS)(function)


class Vector(types.Type):
    """The Numba type of `LANES` values of `lane_type`."""

    def __init__(self, lane_type: Any) -> None:
        super().__init__(f"{lane_type}x{LANES}")
        self.lane_type = lane_type
        self.is_float = isinstance(lane_type, types.Float)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane_type = manager.lookup(vector.lane_type).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane_type, LANES))


def _create_intrinsic(
    get_result_type: Callable[..., Any], emit: Callable[..., Any], argument_count: int
) -> Any:
    """Return a Numba intrinsic whose code is `emit(builder, argument_types, *values)`.

    If the first two arguments are an array and an index, `emit` receives a pointer instead.
    """

    def resolve_signature(*argument_types: Any) -> Any:
        argument_types = tuple(map(types.unliteral, argument_types))

        def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
            first_type = argument_types[0]
            if isinstance(first_type, types.Array):
                data = context.make_array(first_type)(context, builder, values[0]).data
                vector_type = ir.VectorType(context.get_value_type(first_type.dtype), LANES)
                pointer = builder.bitcast(builder.gep(data, [values[1]]), vector_type.as_pointer())
                values = (pointer, *values[2:])
            return emit(builder, argument_types, *values)

        return get_result_type(*argument_types)(*argument_types), generate_code

    definitions = (
        lambda _, a: resolve_signature(a),
        lambda _, a, b: resolve_signature(a, b),
        lambda _, a, b, c: resolve_signature(a, b, c),
    )
    return intrinsic(definitions[argument_count - 1])


def _emit_llvm_call(builder: Any, name: str, result_type: Any, *values: Any) -> Any:
    function_type = ir.FunctionType(result_type, [value.type for value in values])
    name = f"llvm.{name}.v8f{64 if values[0].type == _FLOAT64_VECTOR else 32}"
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), values)


def _emit_load(builder: Any, _: Any, pointer: Any) -> Any:
    return builder.load(pointer, align=4)


def _emit_store(builder: Any, _: Any, pointer: Any, vector: Any) -> None:
    builder.store(vector, pointer, align=8)


def _emit_splat(builder: Any, _: Any, x: Any) -> Any:
    undefined = ir.Constant(ir.VectorType(x.type, LANES), ir.Undefined)
    first_lane = builder.insert_element(undefined, x, ir.IntType(32)(0))
    return builder.shuffle_vector(first_lane, undefined, _INT32_VECTOR(None))


def _emit_extremum(builder: Any, comparison: str, a: Any, b: Any) -> Any:
    compare = builder.icmp_signed if a.type == _INT64_VECTOR else builder.fcmp_ordered
    return builder.select(compare(comparison, a, b), a, b)


def _emit_minimum(builder: Any, _: Any, a: Any, b: Any) -> Any:
    return _emit_extremum(builder, "<", a, b)


def _emit_maximum(builder: Any, _: Any, a: Any, b: Any) -> Any:
    return _emit_extremum(builder, ">", a, b)


def _emit_ordered_minimum(builder: Any, _: Any, a: Any, b: Any) -> Any:
    if not _HAS_AVX512:
        a, b = builder.bitcast(a, _FLOAT64_VECTOR), builder.bitcast(b, _FLOAT64_VECTOR)
    return builder.bitcast(_emit_extremum(builder, "<", a, b), _INT64_VECTOR)


def _emit_reduce_ordered_min(builder: Any, argument_types: Any, a: Any) -> Any:
    for distance in (4, 2, 1):
        permutation = _INT32_VECTOR([i ^ distance for i in range(LANES)])
        shuffled = builder.shuffle_vector(a, a, permutation)
        a = _emit_ordered_minimum(builder, argument_types, a, shuffled)
    return builder.extract_element(a, ir.IntType(32)(0))


def _emit_reduce_max(builder: Any, _: Any, a: Any) -> Any:
    return _emit_llvm_call(builder, "vector.reduce.fmax", a.type.element, a)


def _emit_reduce_add(builder: Any, _: Any, a: Any) -> Any:
    lanes = (builder.extract_element(a, ir.IntType(32)(i)) for i in range(LANES))
    return reduce(builder.fadd, lanes)


def _emit_reduce_add_each(builder: Any, _: Any, vector_tuple: Any) -> Any:
    """Add adjacent lanes within each half twice, and then the halves: the fastest order on x86."""
    vectors = cgutils.unpack_tuple(builder, vector_tuple)
    within_halves = [0, 2, 8, 10, 4, 6, 12, 14], 1
    across_halves = [0, 1, 2, 3, 8, 9, 10, 11], 4
    for lanes, distance in (within_halves, within_halves, across_halves):
        shuffles = _INT32_VECTOR(lanes), _INT32_VECTOR([lane + distance for lane in lanes])
        vectors = [
            builder.fadd(*(builder.shuffle_vector(a, b, shuffle) for shuffle in shuffles))
            for a, b in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    return vectors[0]


def _emit_extract_mask(builder: Any, argument_types: Any, word: Any, first_bit: Any) -> Any:
    if _HAS_AVX512:
        byte = builder.trunc(builder.lshr(word, first_bit), ir.IntType(LANES))
        return builder.bitcast(byte, ir.VectorType(ir.IntType(1), LANES))
    # Shift each lane's bit into its sign.
    sign_distances = _INT64_VECTOR([63 - i for i in range(LANES)])
    shifts = builder.sub(sign_distances, _emit_splat(builder, argument_types, first_bit))
    shifted = builder.shl(_emit_splat(builder, argument_types, word), shifts)
    return builder.icmp_signed("<", shifted, _INT64_VECTOR(None))


def _emit_where(builder: Any, _: Any, condition: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed("!=", condition, condition.type(None)), a, b)


def _emit_has_nonzero_lane(builder: Any, _: Any, a: Any) -> Any:
    bits = builder.bitcast(builder.icmp_signed("!=", a, a.type(None)), ir.IntType(LANES))
    return builder.icmp_signed("!=", bits, bits.type(0))


def _emit_round_to_int64(builder: Any, _: Any, a: Any) -> Any:
    """Add 2⁵², which puts the integer in the mantissa. Only AVX-512 has a direct conversion."""
    bias = _FLOAT64_VECTOR([2.0**52] * LANES)
    biased_bits = builder.bitcast(builder.fadd(a, bias), _INT64_VECTOR)
    return builder.sub(biased_bits, builder.bitcast(bias, _INT64_VECTOR))


def _emit_widen(builder: Any, _: Any, a: Any) -> Any:
    return builder.fpext(a, _FLOAT64_VECTOR)


def _emit_narrow(builder: Any, _: Any, a: Any) -> Any:
    return builder.fptrunc(a, _FLOAT32_VECTOR)


def _emit_approximate_exp2(builder: Any, _: Any, a: Any) -> Any:
    scaled = builder.fmul(a, _FLOAT32_VECTOR([_FLOAT32_EXPONENT_STEP] * LANES))
    bits = builder.fptosi(scaled, _INT32_VECTOR)
    bits = builder.add(bits, _INT32_VECTOR([_FLOAT32_ONE_BITS] * LANES))
    return builder.bitcast(bits, _FLOAT32_VECTOR)


def _emit_approximate_log2(builder: Any, _: Any, a: Any) -> Any:
    bits = builder.bitcast(a, _INT32_VECTOR)
    bits = builder.sub(bits, _INT32_VECTOR([_FLOAT32_ONE_BITS] * LANES))
    scale = _FLOAT32_VECTOR([1 / _FLOAT32_EXPONENT_STEP] * LANES)
    return builder.fmul(builder.sitofp(bits, _FLOAT32_VECTOR), scale)


def _emit_bit_length(builder: Any, _: Any, x: Any) -> Any:
    return builder.sub(x.type(64), builder.ctlz(x, cgutils.false_bit))


def _wrap_llvm_function(name: str) -> Any:
    """Return an intrinsic that applies the function `llvm.<name>` to each lane."""

    def emit_call(builder: Any, _: Any, a: Any) -> Any:
        return _emit_llvm_call(builder, name, a.type, a)

    return _create_intrinsic(lambda a: a, emit_call, 1)


def _register_operator(operation: Any, integer_opcode: str, float_opcode: str = "") -> None:
    def emit_operation(builder: Any, argument_types: Any, a: Any, b: Any) -> Any:
        if a.type == _FLOAT32_VECTOR:  # only estimates use float32, so multiply-adds may be fused
            return getattr(builder, float_opcode)(a, b, flags=["contract"])
        opcode = float_opcode if argument_types[0].is_float else integer_opcode
        return getattr(builder, opcode)(a, b)

    instruction = _create_intrinsic(lambda a, _: a, emit_operation, 2)

    @overload(operation, jit_options=_INLINE_OPTIONS)
    def resolve_overload(a, b):  # type: ignore[no-untyped-def]  # Numba compares annotations too
        return (lambda a, b: instruction(a, b)) if isinstance(a, Vector) and a == b else None


# load(array, index), store(array, index, vector) and splat(scalar).
load = _create_intrinsic(lambda array, _: Vector(array.dtype), _emit_load, 2)
store = _create_intrinsic(lambda *_: types.none, _emit_store, 3)
splat = _create_intrinsic(Vector, _emit_splat, 1)

minimum = _create_intrinsic(lambda a, _: a, _emit_minimum, 2)
maximum = _create_intrinsic(lambda a, _: a, _emit_maximum, 2)
sqrt = _wrap_llvm_function("sqrt")
absolute = _wrap_llvm_function("fabs")
# For float32, by linear interpolation between the powers of two.
approximate_exp2 = _create_intrinsic(lambda a: a, _emit_approximate_exp2, 1)
approximate_log2 = _create_intrinsic(lambda a: a, _emit_approximate_log2, 1)

widen = _create_intrinsic(lambda _: Vector(types.float64), _emit_widen, 1)
narrow = _create_intrinsic(lambda _: Vector(types.float32), _emit_narrow, 1)
# For values from 0 to 2⁵¹.
round_to_int64 = _create_intrinsic(lambda _: Vector(types.int64), _emit_round_to_int64, 1)

# The maximum and the sum of the lanes of a float vector.
reduce_max = _create_intrinsic(lambda a: a.lane_type, _emit_reduce_max, 1)
reduce_add = _create_intrinsic(lambda a: a.lane_type, _emit_reduce_add, 1)
# From a tuple of eight vectors to one whose lane k is the sum of vector k.
reduce_add_each = _create_intrinsic(lambda vectors: vectors.dtype, _emit_reduce_add_each, 1)
# The minimum of two vectors, and of one vector's lanes, for integers in the ordered range.
ordered_minimum = _create_intrinsic(lambda a, _: a, _emit_ordered_minimum, 2)
reduce_ordered_min = _create_intrinsic(lambda a: a.lane_type, _emit_reduce_ordered_min, 1)

# extract_mask(word, first_bit) has one lane for each of eight consecutive bits of an int64.
extract_mask = _create_intrinsic(lambda *_: Vector(types.boolean), _emit_extract_mask, 2)
# where(condition, a, b) takes `a` in the lanes where `condition` is not zero, and `b` elsewhere.
where = _create_intrinsic(lambda _, a, __: a, _emit_where, 3)
has_nonzero_lane = _create_intrinsic(lambda _: types.boolean, _emit_has_nonzero_lane, 1)
bit_length = _create_intrinsic(lambda a: a, _emit_bit_length, 1)  # of a scalar int64

_register_operator(operator.add, "add", "fadd")
_register_operator(operator.sub, "sub", "fsub")
_register_operator(operator.mul, "mul", "fmul")
_register_operator(operator.truediv, "sdiv", "fdiv")
_register_operator(operator.and_, "and_")
_register_operator(operator.xor, "xor")
_register_operator(operator.lshift, "shl")
