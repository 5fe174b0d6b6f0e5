"""A priority queue of the items 0 to `size` − 1, stored as a tournament tree.

Item i is leaf `size + i` of a binary tree, in which each node holds the minimum of its children.
So `keys[1]` is the minimum key, and `items[1]` its item. An absent item has an infinite key.
"""

from jetray.geometry.solver.simd import compile_inline
from jetray.ragged import Array


@compile_inline
def build_queue(keys: Array, items: Array, size: int) -> None:
    """Fill in the tree from the keys of its leaves, `keys[size : 2 * size]`."""
    for item in range(size):
        items[size + item] = item
    for node in range(size - 1, 0, -1):
        min_child = 2 * node + (keys[2 * node + 1] < keys[2 * node])
        keys[node], items[node] = keys[min_child], items[min_child]


@compile_inline
def set_key(keys: Array, items: Array, size: int, item: int, key: float) -> None:
    node = size + item
    keys[node] = key
    while node > 1:  # branch-free up to the root, because the comparison is unpredictable
        sibling_key = keys[node ^ 1]
        item, key = items[node ^ (sibling_key < key)], min(sibling_key, key)
        node >>= 1
        keys[node], items[node] = key, item
