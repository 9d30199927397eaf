import pytest
from sklearn.base import clone

from tests.common.subjects import SUBJECTS


@pytest.fixture
def model(request):
    return clone(SUBJECTS[request.param])
