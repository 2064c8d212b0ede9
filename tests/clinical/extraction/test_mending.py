"""A model's pieces become whole names."""

import re
from dataclasses import replace

import pytest

from geistmed import Document, Entity, Relation
from geistmed.clinical.extraction.mending import confirmed, mended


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
        ("Hat <Zysten bds.\nGicht> und M. <Paget>", ["Zysten bds", "Gicht", "M. Paget"]),
        ("Ein <Lungenödem. Aszites bei Zirrhose>", ["Lungenödem", "Aszites", "Zirrhose"]),
        ("Eine <distale\nRadiusfraktur>", ["distale\nRadiusfraktur"]),
        ("Ein <Erguss im linken> Knie", ["Erguss"]),
        ("Ein <AV-Block III°>, <Erguss im li. Knie>", ["AV-Block III°", "Erguss im li. Knie"]),
        ("Die <Gallenblase> liegt <rechts><.>", []),
        ("pat hat <fieber> und <husten>", ["fieber", "husten"]),
        ("KEINE <ZYSTE>, <LEBER> GLATT", ["ZYSTE"]),
    ],
)
def test_a_diagnosis_is_a_whole_name_of_a_condition(marked, wanted):
    assert [span.text for span in sorted(mended(predicted(marked)).entities)] == wanted


def test_a_sure_diagnosis_stays_whatever_its_words():
    assert mended(predicted("Ein <Uterus myomatosus>", score=0.9)).entities


def test_the_pieces_of_a_drug_keep_their_dose():
    pieces = predicted("<Co>-<Amoxi>-<Mepha> 1 g", "DRUG")
    spans = (*pieces.entities, Entity(15, 18, "DOSE"))
    whole = mended(Document("a", pieces.text, entities=spans, relations=(Relation("dose", 2, 3),)))
    assert [span.text for span in whole.entities] == ["Co-Amoxi-Mepha", "1 g"]
    assert whole.relations == (Relation("dose", 0, 1),)


def test_an_unsure_span_stays_only_with_a_code_or_a_known_name():
    page = predicted("<Pneumonien>, <Lagerung>, <Quirlitis>", score=0.2)
    known, unknown, coded = page.entities
    page = page.edit_entities([known, unknown, replace(coded, code="X00")])
    assert [span.text for span in confirmed(page, 0.5).entities] == ["Pneumonien", "Quirlitis"]
    assert confirmed(page, 0.2) == page


def test_no_dose_is_a_piece_of_a_decimal_number():
    page = predicted("<2>,5 oder 0.<25 mg> oder <10>, 20", "DOSE")
    assert [span.text for span in mended(page).entities] == ["2,5", "0.25 mg", "10"]
