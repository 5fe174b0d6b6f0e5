"""ROOT files: the selection of a tree, and the TTree format."""

from collections.abc import Iterator, Sequence
from typing import Any

import awkward as ak
import uproot

from jetray.data.formats import root_baskets
from jetray.data.formats.base import Columns, JaggedColumn, Table, TableFormat, from_awkward
from jetray.data.formats.features import group_channels
from jetray.data.formats.root_branches import (
    BranchColumn,
    is_tstring_in_collection,
    iterate_decoders,
    list_columns,
)
from jetray.data.formats.root_rntuple import RNTupleTable
from jetray.errors import JetrayError
from jetray.ragged import Array

_DEFAULT_TREES = ("tree", "events", "delphes")
_TREE_CLASSES = ("TTree", "TNtuple", "TNtupleD", "RNTuple")


def open_root_table(stream: Any, tree_name: str | None) -> Table:
    """Return the TTree or RNTuple `tree_name`, or else the default one."""
    file = uproot.open(stream, array_cache=None, use_threads=False)
    size = stream.size()
    if size < file.file.fEND:
        raise JetrayError(f"the file is truncated, at {size:,} of {file.file.fEND:,} bytes")
    tree = file[_select_tree(file.classnames(cycle=False), tree_name)]
    return TTreeTable(tree) if isinstance(tree, uproot.TTree) else RNTupleTable(tree)


def _select_tree(class_names: dict[str, str], requested_name: str | None) -> str:
    """Return the name of the tree to read. `class_names` has the class of each object."""
    trees = [name for name in class_names if class_names[name].endswith(_TREE_CLASSES)]
    if requested_name in trees:
        return requested_name
    if requested_name:
        matches = [name for name in trees if name.lower() == requested_name.lower()]
    else:
        matches = [name for name in trees if name.lower() in _DEFAULT_TREES] or trees
    if len(matches) == 1:
        return matches[0]
    if not trees:
        raise JetrayError(f"it has no tree, only {', '.join(class_names) or 'an empty directory'}")
    cause = f"it has no tree '{requested_name}'" if requested_name else "it has several trees"
    raise JetrayError(f"{cause}. Choose with --read tree=NAME from: {', '.join(trees)}")


class TTreeTable(Table):
    """The branches of a TTree, with the column names of `root_branches.list_columns`."""

    format_name = TableFormat.ROOT_TTREE
    noun = "branch"

    def __init__(self, tree: Any) -> None:
        self.tree = tree
        self.columns = list_columns(tree)
        self.names = list(self.columns)
        self.channels = group_channels(
            {name: column.feature for name, column in self.columns.items() if column.feature}
        )

    def count_entries(self, names: Sequence[str]) -> int:
        return self.tree.num_entries

    def list_boundaries(self, names: Sequence[str]) -> Sequence[int]:
        # Baskets of different branches need not align. Callers name a large branch first.
        return self.columns[names[0]].branch.entry_offsets

    def get_list_size(self, name: str) -> float | None:
        column = self.columns[name]
        if column.leaf:
            return super().get_list_size(name) if column.leaf.is_list else None
        branch = column.branch
        dtype = root_baskets.get_number_dtype(branch)
        if dtype is None:
            return super().get_list_size(name)
        if not root_baskets.has_lists(branch):
            return None
        return branch.uncompressed_bytes / dtype.itemsize / max(1, branch.num_entries)

    def read(
        self, names: Sequence[str], step: int, start: int = 0, stop: int | None = None
    ) -> Iterator[Columns]:
        stop = self.count_entries(names) if stop is None else stop
        columns = {name: self.columns[name] for name in names}
        # Several columns may come from one branch, which is read once.
        readers = {
            id(column.branch): _iterate_branch(column, start, stop, step)
            for column in columns.values()
        }
        for _ in range(start, stop, step):
            chunks = {key: next(reader) for key, reader in readers.items()}
            yield {
                name: _extract_column(name, column, chunks[id(column.branch)])
                for name, column in columns.items()
            }


def _iterate_branch(column: BranchColumn, start: int, stop: int, step: int) -> Iterator[Any]:
    """Return an iterator over chunks of the branch, for `_extract_column`."""
    branch = column.branch
    if column.leaf:
        return iterate_decoders(branch, start, stop, step)
    if root_baskets.get_number_dtype(branch) is not None:
        return root_baskets.iterate_baskets(branch, start, stop, step)
    if not (column.field or _has_readable_values(branch)):
        raise JetrayError(
            f"the branch {branch.name} has the type {branch.typename}, which cannot be read as "
            "numbers. Select other branches, or save its numbers in separate branches"
        )
    chunks = branch.iterate(entry_start=start, entry_stop=stop, step_size=step, how=tuple)
    return (array for (array,) in chunks)


def _has_readable_values(branch: Any) -> bool:
    """Return whether uproot reads `branch` as numbers, strings or references, in any lists."""
    if isinstance(branch.interpretation, uproot.interpretation.identify.UnknownInterpretation):
        return False
    if is_tstring_in_collection(branch):  # uproot misreads these as one string per entry
        return False
    if branch.typename.startswith("TRefArray"):
        return True
    try:
        form = branch.interpretation.awkward_form(branch.file)
    except uproot.interpretation.objects.CannotBeAwkward, uproot.DeserializationError:
        return False
    return not form.fields and form.purelist_depth <= 3


def _extract_column(name: str, column: BranchColumn, chunk: Any) -> Array | JaggedColumn:
    if column.leaf:
        try:
            return chunk.decode_leaf(column.leaf.framing, column.leaf.path)
        except (ValueError, IndexError) as error:
            raise JetrayError(
                f"{name} does not match the file's description of its class ({error}). Either the "
                "class has a custom streamer, or the file is corrupt"
            ) from error
    if not isinstance(chunk, ak.Array):
        return chunk
    if feature := column.feature:
        array = chunk[:, feature.position] if feature.axis == 0 else chunk[..., feature.position]
        return from_awkward(array)
    if column.field:
        return from_awkward(chunk[column.field])
    if "refs" in chunk.fields:  # a TRefArray
        return from_awkward(chunk["refs"])
    return from_awkward(chunk)
