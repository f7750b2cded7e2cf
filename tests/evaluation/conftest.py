import pytest

from tests.evaluation.datasets import write_scenes


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """The COCO file of 60 labelled scenes, whose pictures lie beside it."""
    return write_scenes(tmp_path_factory.mktemp("scènes with spaces"), 60)
