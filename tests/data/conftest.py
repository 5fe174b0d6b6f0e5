import awkward as ak
import pytest

import jetray


@pytest.fixture(params=["read", "to_jets"])
def load_jets(request, tmp_path):
    """Return a function from columns to jets, through a file or in memory."""

    def read_parquet(columns, **options):
        ak.to_parquet(ak.Array(columns), tmp_path / "jets.parquet")
        return jetray.read(tmp_path / "jets.parquet", **options)

    return read_parquet if request.param == "read" else jetray.to_jets
