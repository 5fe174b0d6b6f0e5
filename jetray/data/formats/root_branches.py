"""The columns of a TTree: their names, and where in a branch each one is stored."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import uproot

from jetray.data.formats import root_baskets
from jetray.data.formats.features import EntryShape, Feature, list_features
from jetray.data.formats.root_objects import Framing, ObjectDecoder
from jetray.data.formats.root_streamers import (
    CONTAINER_CODES,
    OBJECT_CODES,
    TSTRING_CODE,
    Encoding,
    LayoutCache,
    Member,
    iterate_leaves,
)

# These need no streamer information, which is slow to load.
_BUILTIN_TYPE = re.compile(
    r"(std::|vector<|ROOT::VecOps::RVec<|unsigned|char|short|int|long|float|double|bool|string"
    r"|TString|U?Long64_t|[ >])*"
)
_COLLECTION_MEMBER_TYPES = (31, 41)  # TBranchElement::fType in a split TClonesArray or vector


class ObjectLeaf(NamedTuple):
    """A numeric member of the unsplit objects in a branch."""

    framing: Framing
    path: tuple[Member, ...]
    is_list: bool


class BranchColumn(NamedTuple):
    """A complete branch, or the component of it that one of the other fields selects."""

    branch: Any
    field: str | None = None  # of a leaf list
    feature: Feature | None = None  # of a two-dimensional array
    leaf: ObjectLeaf | None = None  # of an unsplit object


def list_columns(tree: Any) -> dict[str, BranchColumn]:
    """Return the columns by name. Branches that only contain other columns are omitted."""
    layouts = LayoutCache(tree.file)
    columns: dict[str, BranchColumn] = {}
    aliases: list[tuple[str, BranchColumn]] = []
    for top_branch in tree.branches:
        prefix = top_branch.name.removesuffix(".") + "."
        for branch in _iterate_terminal_branches(top_branch):
            has_prefix = branch is top_branch or branch.name.startswith(prefix)
            for name, column in _expand_branch(branch, layouts):
                columns.setdefault(name if has_prefix else prefix + name, column)
                if not has_prefix:
                    aliases.append((name, column))
    # ROOT omits the object's name from its sub-branches, unless that name ends with a dot.
    alias_counts = Counter(name for name, _ in aliases)
    for name, column in aliases:
        if alias_counts[name] == 1:
            columns.setdefault(name, column)
    return columns


def _iterate_terminal_branches(branch: Any) -> Iterator[Any]:
    children = branch.branches
    if not len(children):
        yield branch
    for child in children:
        yield from _iterate_terminal_branches(child)


def _expand_branch(branch: Any, layouts: LayoutCache) -> list[tuple[str, BranchColumn]]:
    """Return the names and the columns of a branch that has no sub-branches."""
    name = branch.name
    leaves = branch.member("fLeaves")
    branch_columns = [(name, BranchColumn(branch))]
    if len(leaves) > 1:
        fields = [leaf.member("fName") for leaf in leaves]
        return [(f"{name}.{field}", BranchColumn(branch, field=field)) for field in fields]
    if "[" in name or (len(leaves) and "][" in leaves[0].member("fTitle")):
        shape = _get_entry_shape(branch)
        for feature_name, feature in list_features(name.partition("[")[0], shape).items():
            branch_columns.append((feature_name, BranchColumn(branch, feature=feature)))
        return branch_columns
    description = _describe_objects(branch, layouts)
    if not description:
        return branch_columns
    framing, root = description
    is_collection = framing in (Framing.SEQUENCE, Framing.CLONES)
    member_columns = []
    for path, is_list in iterate_leaves(root, is_collection):
        fields = [member.name for member in path[1:] if member.encoding is not Encoding.BASE]
        column = BranchColumn(branch, leaf=ObjectLeaf(framing, path, is_list))
        member_columns.append((".".join([name.removesuffix("."), *fields]), column))
    return member_columns or branch_columns


def _get_entry_shape(branch: Any) -> EntryShape:
    """Return the shape of an entry, if that is a two-dimensional array of numbers."""
    interpretation = branch.interpretation
    shape: list[int | None] = []
    if isinstance(interpretation, uproot.AsJagged):
        interpretation = interpretation.content
        shape.append(None)
    if type(interpretation) is not uproot.AsDtype:
        return None, None
    shape += interpretation.inner_shape
    if len(shape) != 2:
        return None, None
    return shape[0], shape[1]


def is_tstring_in_collection(branch: Any) -> bool:
    is_tstring = branch.member("fStreamerType", none_if_missing=True) == TSTRING_CODE
    return is_tstring and branch.member("fType") in _COLLECTION_MEMBER_TYPES


def _describe_objects(branch: Any, layouts: LayoutCache) -> tuple[Framing, Member] | None:
    """Return how the entries of `branch` contain objects, if they do."""
    if branch.classname not in ("TBranchElement", "TBranchObject"):
        return None
    class_name = branch.member("fClassName")
    if branch.classname == "TBranchObject":
        return _describe_value(branch, class_name, layouts)
    if branch.member("fID") < 0:
        if _BUILTIN_TYPE.fullmatch(class_name):
            return None
        framing, root = _describe_value(branch, class_name, layouts)
        # Only a custom streamer, marked by fType -1, writes the header of a top-level object.
        has_header = branch.member("fType") < 0 or root.encoding is Encoding.VECTOR
        return (framing if has_header else Framing.MEMBERS), root
    if branch.member("fStreamerType") not in (*OBJECT_CODES, *CONTAINER_CODES):
        return None
    if branch.streamer is None:
        return None
    root = layouts.describe_type(branch.streamer.member("fTypeName"))
    is_sequence = branch.member("fType") in _COLLECTION_MEMBER_TYPES
    return (Framing.SEQUENCE if is_sequence else Framing.VALUE), root


def _describe_value(branch: Any, class_name: str, layouts: LayoutCache) -> tuple[Framing, Member]:
    if class_name != "TClonesArray" or not branch.num_entries:
        return Framing.VALUE, layouts.describe_type(class_name)
    # The class of the elements is stored in the entries, not in the branch's metadata.
    decoder = next(iterate_decoders(branch, 0, 1, 1))
    return Framing.CLONES, layouts.describe_type(decoder.read_clones_class())


def iterate_decoders(branch: Any, start: int, stop: int, step: int) -> Iterator[ObjectDecoder]:
    """Yield a decoder for `step` entries at a time."""
    is_object_branch = branch.classname == "TBranchObject"
    has_class_name = is_object_branch and branch.member("fLeaves")[0].member("fVirtual")
    for entries in root_baskets.iterate_bytes(branch, start, stop, step):
        yield ObjectDecoder(entries, has_class_name)
