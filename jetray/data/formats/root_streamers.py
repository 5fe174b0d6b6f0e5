"""The serialised layout of C++ classes, from the streamer information in a ROOT file."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
import uproot

# ROOT's type codes (TVirtualStreamerInfo::EReadWrite). Code 9 is Double32_t, stored as float.
_DTYPES_BY_CODE = {
    1: "i1", 2: ">i2", 3: ">i4", 4: ">i8", 5: ">f4", 6: ">i4", 8: ">f8", 9: ">f4", 11: "u1",
    12: ">u2", 13: ">u4", 14: ">u8", 16: ">i8", 17: ">u8", 18: "?",
}  # fmt: skip
_BASE_CODE = 0
_DOUBLE32_CODE = 9
_FIXED_ARRAY_OFFSET = 20  # added to the code of an array's elements
OBJECT_CODES = (61, 62)
TSTRING_CODE = 65
_TOBJECT_CODE = 66
_TNAMED_CODE = 67
CONTAINER_CODES = (300, 500)
_VECTOR_TYPE = re.compile(r"(?:(?:std::)?vector|ROOT::VecOps::RVec)<(.+?) ?>")
_MAX_DEPTH = 16


class Encoding(Enum):
    """How a member of a class is serialised."""

    NUMBER = auto()
    STRING = auto()
    TOBJECT = auto()
    BASE = auto()
    OBJECT = auto()
    VECTOR = auto()
    OTHER_CONTAINER = auto()


class Member(NamedTuple):
    """A data member or a base class. A vector has the `dtype` or the `layout` of its elements."""

    name: str
    encoding: Encoding
    dtype: np.dtype[Any] | None = None
    layout: ClassLayout | None = None


class ClassLayout(NamedTuple):
    version: int
    members: tuple[Member, ...]
    is_complete: bool  # else `members` ends before the first member of unknown size


class LayoutCache:
    """The layouts of the classes in `file`, each built on first use."""

    def __init__(self, file: Any) -> None:
        self.file = file
        self.layouts: dict[str, ClassLayout | None] = {}

    def describe_type(self, type_name: str, name: str = "", depth: int = 0) -> Member:
        """Return the member for a value of the C++ type `type_name`."""
        if match := _VECTOR_TYPE.fullmatch(type_name):
            return Member(name, Encoding.VECTOR, layout=self.load_layout(match[1], depth))
        return Member(name, Encoding.OBJECT, layout=self.load_layout(type_name, depth))

    def load_layout(self, class_name: str, depth: int = 0) -> ClassLayout | None:
        """Return the layout of `class_name`, or None if the file does not describe it."""
        # References have custom streamers, which their streamer information does not describe.
        if class_name.startswith(("TRef", "vector<")) or depth > _MAX_DEPTH:
            return None
        if class_name not in self.layouts:
            self.layouts[class_name] = None  # ends the recursion of a class that contains itself
            streamer = self.file.streamer_named(uproot.model.classname_regularize(class_name))
            if streamer is not None:
                self.layouts[class_name] = self._build_layout(streamer, depth + 1)
        return self.layouts[class_name]

    def _build_layout(self, streamer: Any, depth: int) -> ClassLayout:
        members: list[Member] = []
        for element in streamer.elements:
            member = self._describe_element(element, depth)
            if member is None:
                return ClassLayout(streamer.class_version, tuple(members), is_complete=False)
            members.append(member)
        return ClassLayout(streamer.class_version, tuple(members), is_complete=True)

    def _describe_element(self, element: Any, depth: int) -> Member | None:
        """Return the member for a streamer element, or None if its size is unknown."""
        name = element.member("fName")
        code = element.member("fType")
        type_name = element.member("fTypeName")
        array_length = element.member("fArrayLength")
        if code == _TOBJECT_CODE:
            return Member(name, Encoding.TOBJECT)
        if code in (_BASE_CODE, _TNAMED_CODE) and type_name == "BASE":
            layout = self.load_layout(name, depth)
            return Member(name, Encoding.BASE, layout=layout) if layout else None
        if array_length and code > _FIXED_ARRAY_OFFSET:
            code -= _FIXED_ARRAY_OFFSET
        if code == _DOUBLE32_CODE and "[" in element.member("fTitle"):  # packed into a range
            return None
        if code in _DTYPES_BY_CODE:
            dtype = np.dtype(_DTYPES_BY_CODE[code])
            if array_length:
                dtype = np.dtype((dtype, (array_length,)))
            return Member(name, Encoding.NUMBER, dtype)
        if array_length or type_name == "TRef":
            return None
        if code == TSTRING_CODE:
            return Member(name, Encoding.STRING)
        if code in OBJECT_CODES:
            return self.describe_type(type_name, name, depth)
        if code not in CONTAINER_CODES or type_name.endswith("*"):
            return None
        if not _VECTOR_TYPE.fullmatch(type_name):
            return Member(name, Encoding.OTHER_CONTAINER)
        element_code = element.member("fCtype")
        if element_code in _DTYPES_BY_CODE:
            return Member(name, Encoding.VECTOR, np.dtype(_DTYPES_BY_CODE[element_code]))
        return self.describe_type(type_name, name, depth)


def iterate_leaves(member: Member, is_in_list: bool) -> Iterator[tuple[tuple[Member, ...], bool]]:
    """Yield the path from `member` to each number, and whether an entry has a list of them."""
    if member.encoding is Encoding.VECTOR:
        if is_in_list:  # lists of lists are not decoded
            return
        is_in_list = True
    if member.dtype is not None and not member.dtype.shape:
        yield (member,), is_in_list
    for child in member.layout.members if member.layout else ():
        for path, is_list in iterate_leaves(child, is_in_list):
            yield (member, *path), is_list
