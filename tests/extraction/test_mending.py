"""A model's pieces become whole names."""

import re

import pytest

from geistmed import Document, Entity, Relation
from geistmed.clinical.extraction.mending import mended


def predicted(marked, label="DIAGNOSIS", score=0.5):
    text, entities = "", []
    for number, part in enumerate(re.split("[<>]", marked)):
        if number % 2:
            entities.append(Entity(len(text), len(text) + len(part), label, score))
        text += part
    return Document("a", text, entities=tuple(entities))


@pytest.mark.parametrize(
    ("marked", "wanted"),
    [
        ("Bekannte <chron>. <Bronchitis>", ["chron. Bronchitis"]),
        ("Ein SA-<Block> und <M>. <Paget>", ["SA-Block", "M. Paget"]),
        ("Die <akute> <Gicht> und <. Ileus,>", ["akute Gicht", "Ileus"]),
        ("Eine <Ruptur> der <Milz>", ["Ruptur der Milz"]),
        ("<Gicht> <Asthma>\n<Ileus>", ["Gicht", "Asthma", "Ileus"]),
        ("Die <Gallenblase> liegt <rechts><.>", []),
        ("pat hat <fieber> und <husten>", ["fieber", "husten"]),
        ("KEINE <ZYSTE>, <LEBER> GLATT", ["ZYSTE"]),
    ],
)
def test_a_diagnosis_is_a_whole_name_of_a_condition(marked, wanted):
    assert [span.text for span in mended(predicted(marked)).entities] == wanted


def test_a_sure_diagnosis_stays_whatever_its_words():
    assert mended(predicted("Ein <Uterus myomatosus>", score=0.9)).entities


def test_the_pieces_of_a_drug_keep_their_dose():
    pieces = predicted("<Co>-<Amoxi>-<Mepha> 1 g", "DRUG")
    spans = (*pieces.entities, Entity(15, 18, "DOSE"))
    whole = mended(Document("a", pieces.text, entities=spans, relations=(Relation("dose", 2, 3),)))
    assert [span.text for span in whole.entities] == ["Co-Amoxi-Mepha", "1 g"]
    assert whole.relations == (Relation("dose", 0, 1),)
