import pytest

from parlour.documents.loaders.reader import DocumentReader
from tests.app.documents.samples import FakeEmbedder


@pytest.fixture(scope="package")
def reader():
    with DocumentReader() as reader:
        yield reader


@pytest.fixture
def embedder():
    return FakeEmbedder()
