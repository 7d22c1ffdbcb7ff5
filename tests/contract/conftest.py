import pytest
from contract.every_spec import SPECS, TRAIN


@pytest.fixture(scope="module", params=SPECS.values(), ids=SPECS)
def spec(request):
    return request.param


@pytest.fixture(scope="module")
def fit(spec):
    return spec.fit(TRAIN)
