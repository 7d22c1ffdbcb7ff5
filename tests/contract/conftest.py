from pathlib import Path

import pytest
from contract.every_spec import SPECS, TRAIN


@pytest.fixture(scope="module", params=SPECS.values(), ids=SPECS)
def spec(request):
    return request.param


@pytest.fixture(scope="module")
def fit(spec):
    return spec.fit(TRAIN)


def pytest_collection_modifyitems(items):
    """These tables are meant to be hard, so what the models say of them is only noise here."""
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.filterwarnings("ignore::betahat.BetahatWarning"))
