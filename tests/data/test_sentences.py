import pytest
from hypothesis import given
from hypothesis import strategies as st

from geistmed.data.words import split_sentences


@pytest.mark.parametrize(
    "marked",
    [
        "Z.n. Hüft-TEP links. |Herr Dr. Berg gibt ggf. Aspirin. |Kontrolle am 3. Mai.",
        "Z. n. Sturz, V.a. Fraktur, z. B. Typ II. Diabetes.",
        "Prof. Dr. med. A. Berg, Hauptstr. 5, kam am 3.4. Abends ging er.",
        "Entlassen am 12.03.2024. |RR 120/80. |Gewicht 70 kg. |Danach OP. |Gut.",
        "Schmerzen? |Nein! |Er sagte: „Es geht.“ |Dann ging er.",
        "Diagnosen\n\n|Hypertonie\nund Diabetes\r\n\r\n|verlauf",
        "Die Ratten (Rattus sp. und andere) schliefen.\n|Dann nicht.",
    ],
)
def test_german_sentence_ends(marked):
    assert list(split_sentences(marked.replace("|", ""))) == marked.split("|")


@given(st.text("Ab3.!? \n„“)"))
def test_sentences_add_up_to_the_text(text):
    sentences = list(split_sentences(text))
    assert "".join(sentences) == text
    assert all(sentences) or not text
