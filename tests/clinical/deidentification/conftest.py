import re
from types import SimpleNamespace

import pytest

import geistmed
from geistmed.data.document import Document, Entity
from tests.clinical.deidentification.helpers import save_tagger


@pytest.fixture(scope="session")
def tagger(tmp_path_factory):
    """A model that is sure of Köln, has doubts about Lunge, and all but rules out Knie."""
    words = {
        "Köln": ("LOCATION_CITY", 0.999),
        "Lunge": ("NAME_PATIENT", 0.3),
        "Knie": ("NAME_PATIENT", 0.002),
    }
    return save_tagger(tmp_path_factory.mktemp("tagger"), words)


@pytest.fixture
def with_marks(tiny_ready):
    """De-identifies a text as if the ready model had found its `<text|LABEL|score>` marks.

    A mark with a score under the threshold is one of its doubts.
    """

    def run(marked, **options):
        text, *parts = re.split(r"<(.*?)\|(\w+)(?:\|([\d.]+))?>", marked)
        entities = []
        for mention, label, score, rest in zip(*(parts[n::4] for n in range(4)), strict=True):
            entities.append(Entity(len(text), len(text) + len(mention), label, float(score or 1)))
            text += mention + rest
        anonymizer = geistmed.Anonymizer(**options)
        doubts = [entity for entity in entities if entity.score < 0.2]
        prediction = Document("", text, entities=tuple(e for e in entities if e not in doubts))
        anonymizer.detector._predictor = SimpleNamespace(
            sees_the_page=False, with_doubts=lambda *_: iter([(prediction, doubts)])
        )
        return anonymizer(text)

    return run
