"""The public data sets that `jetray download` can fetch."""

from typing import NamedTuple

from jetray.jet_classes import SPLITS


class RemoteFile(NamedTuple):
    url: str
    md5: str
    size: int | None = None  # in bytes
    extract_directory: str | None = None  # set for a tar archive

    @property
    def name(self) -> str:
        return self.url.partition("?")[0].rpartition("/")[2]


class DataSet(NamedTuple):
    credit: str
    directory_name: str
    files: tuple[RemoteFile, ...]


def _describe_jetclass_archive(split: str, md5: str, suffix: str = "") -> RemoteFile:
    name = f"JetClass_Pythia_{SPLITS[split].directory_name}{suffix}.tar"
    url = f"https://zenodo.org/record/6619768/files/{name}"
    return RemoteFile(url, md5, extract_directory=SPLITS[split].directory_name)


_JETCLASS_CREDIT = "JetClass, by Qu, Li and Qian (CC BY 4.0, doi:10.5281/zenodo.6619768)"
_TRAIN_MD5 = """
    de4fd2dca2e68ab3c85d5cfd3bcc65c3 9722a359c5ef697bea0fbf79bf50f003
    1e9f66cd1f915f9d10e90ae1d7761720 47348fc8985319fa4806da87500482fa
    6b0ce16bd93b442a8d51914466990279 416e347512e716de51d392bee327b8e9
    e9b9c1557b1b39bf0a16e4ab631ae451 5bfc6cb285ccb7680cefa9ac82ad1a2e
    540c1a0d66dfad78d2b363c5740ccf86 668f40b3275167ff7104c48317c0ae2a
"""
_TRAIN_FILES = tuple(
    _describe_jetclass_archive("train", md5, f"_part{i}")
    for i, md5 in enumerate(_TRAIN_MD5.split())
)
_VAL_FILES = (_describe_jetclass_archive("val", "7235ccb577ed85023ea3ab4d5e6160cf"),)
_TEST_FILES = (_describe_jetclass_archive("test", "64e5156d26d101adeb43b8388207d767"),)
_EXAMPLE_FILE = RemoteFile(
    "https://hqu.web.cern.ch/datasets/JetClass/example/JetClass_example_100k.root",
    "6890653f40610149a9beff1497e9aa10",
    136_175_293,
)
_MOD_URL = (
    "https://zenodo.org/record/3340205/files/CMS_Jet300_pT375-infGeV_{}_compressed.h5?download=1"
)
# In the order of the file indices, as listed in CMS2011AJets.json of EnergyFlow 1.4.0.
_MOD_MD5 = """
    f1d2d4013e1e0026b4f8cc84b9d5f944 a2dd1e24aa14c43a6096e4f4b974216b
    640608aacabc7a5e1bf6624db597663d b209d8aba5ce1fac0b32f5b165a69556
    ce77402992251008e42aafbce45bf07e b154eac9d95c53e69f01fe9a5524973f
    9ab175cc177323878805fbfbfcaeef01 54f4c707fb5970875e60c4f5ff26fa47
    2daabc0705fda69c02a39b1f76e831d0 dbb40698729a224c8246bd9a7334f338
    7f6e5ab36cb7082ab10efff911509e46 a3b2c2e1855c6c8106e6c6c0a045ce53
    a37a4ede9b52cf59ca2e52aad289e563 d33c8158f0275452ea691c466b40a460
    973b387a7e7836785f82951c131fd3d9 0bd33b317eab2e9843eeef7e3f6dc75a
    062b1d818ad07abbfd076d25394b27e8 7a31e4bf0b5e657ada9ab252db6e2fd9
"""
_MOD_FILES = tuple(RemoteFile(_MOD_URL.format(i), md5) for i, md5 in enumerate(_MOD_MD5.split()))

DATA_SETS = {
    "jetclass-example": DataSet(_JETCLASS_CREDIT, "JetClass_example", (_EXAMPLE_FILE,)),
    "jetclass": DataSet(_JETCLASS_CREDIT, "JetClass", _VAL_FILES + _TEST_FILES + _TRAIN_FILES),
    "jetclass-train": DataSet(_JETCLASS_CREDIT, "JetClass", _TRAIN_FILES),
    "jetclass-val": DataSet(_JETCLASS_CREDIT, "JetClass", _VAL_FILES),
    "jetclass-test": DataSet(_JETCLASS_CREDIT, "JetClass", _TEST_FILES),
    "mod": DataSet(
        "CMS 2011A jets from CMS Open Data, by Komiske, Mastandrea, Metodiev, Naik and Thaler "
        "(doi:10.5281/zenodo.3340205)",
        "MOD",
        _MOD_FILES,
    ),
}
