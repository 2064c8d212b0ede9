"""From mentions to the rows of diagnoses, drugs and measurements."""

import math
from dataclasses import replace

import pytest

from geistmed.clinical.extraction.letter import number_and_unit


def marked(text):
    return text.replace("(D", "(DIAGNOSIS").replace("(M", "(DRUG")


@pytest.mark.parametrize(
    ("letter", "wanted"),
    [
        ("[Akute Gicht](D). Wegen der [akuten Gicht](D).", [("Akute Gicht", "present")]),
        (
            "[Diabetes](D), ein [Diabetes Typ 2](D past)",
            [("Diabetes", "present"), ("Diabetes Typ 2", "past")],
        ),
        ("[Diabetes Typ 2](D). Der [Diabetes](D).", [("Diabetes Typ 2", "present")]),
        ("[Ileus](D hypothetical)? Kein [Ileus](D negative).", [("Ileus", "absent")]),
        ("V.a. [Ileus](D speculated). Kein [Ileus](D negative).", [("Ileus", "absent")]),
        ("Kein [Ileus](D negative). Nun V.a. [Ileus](D speculated).", [("Ileus", "suspected")]),
        ("[Fieber](D). Kein [Fieber](D negative) mehr.", [("Fieber", "present")]),
        (
            "[Gicht](D family), keine [Gicht](D negative)",
            [("Gicht", "family"), ("Gicht", "absent")],
        ),
        ("In der Familie keine [Gicht](D family negative).", []),
        (
            "[Zyste links](D), [Zyste re.](D), [Zyste li.](D)",
            [("Zyste links", "present"), ("Zyste re.", "present")],
        ),
        (
            "[Hypertonie](D), keine [portale Hypertonie](D negative)",
            [("Hypertonie", "present"), ("portale Hypertonie", "absent")],
        ),
    ],
)
def test_a_condition_has_one_row(stand_in, letter, wanted):
    assert stand_in.rows(marked(letter), "diagnoses", "text status") == wanted


def test_codes_join_synonyms_and_part_lookalikes(stand_in, terminology):
    letter = "[KHK](D), [Koronare Herzkrankheit](D), [Hypertonie](D), [Pulmonale Hypertonie](D)"
    rows = stand_in.rows(marked(letter), "diagnoses", "code", terminology=terminology)
    assert rows == [("I25.1",), ("I10.9",), ("I27.2",)]
    letter = "[Xarelto](M) ist neu. Wir setzten [Rivaroxaban](M stopped) ab."
    rows = stand_in.rows(marked(letter), "medication", "code status", terminology=terminology)
    assert rows == [("B01AF01", "stopped")]


HOME = "Zu Hause:\n[Ramipril](M admission)\n[Diclofenac](M)\n\nVerlauf gut.\n\n"


@pytest.mark.parametrize(
    ("letter", "wanted"),
    [
        (HOME, "Ramipril current, Diclofenac current"),
        (HOME + "Jetzt:\n[Ramipril](M discharge)", "Ramipril current, Diclofenac stopped"),
        (
            HOME + "Bei Entlassung:\n[ASS](M discharge)",
            "Ramipril stopped, Diclofenac stopped, ASS current",
        ),
        (
            HOME + "Wir raten zu [ASS](M discharge).",
            "Ramipril current, Diclofenac current, ASS current",
        ),
        (
            HOME + "Bei Entlassung [ASS](M discharge), übrige Medikation unverändert.",
            "Ramipril current, Diclofenac current, ASS current",
        ),
        (
            "Wir gaben [Tavor](M).\n\nBei Entlassung:\n- [ASS](M discharge)\n- [Torem](M)",
            "Tavor given, ASS current, Torem current",
        ),
        (
            "Bei Entlassung [ASS](M discharge).\n\nAm Montag wieder [Taxol](M).",
            "ASS current, Taxol current",
        ),
        (
            "Jetzt [ASS](M discharge).\n\nIn der Klinik war [ASS](M stopped) pausiert.",
            "ASS current",
        ),
        ("[ASS](M stopped) ist abgesetzt.\n\nZu Hause nahm er [ASS](M admission).", "ASS stopped"),
        (
            "Allergie auf [Penicillin](M allergy). Unter [Penizillin](M) Exanthem.",
            "Penicillin allergy",
        ),
        ("Er nahm [ASS](M). Nun kein [ASS](M not_taken) mehr.", "ASS stopped"),
        ("[Lorazepam](M given) ([Tavor](M given)®)", "Lorazepam (Tavor) given"),
        (
            "[Ramipril](M stopped), nun [Ramipril comp.](M)",
            "Ramipril stopped, Ramipril comp. current",
        ),
        ("[Vitamin B1](M), [Vitamin B12](M)", "Vitamin B1 current, Vitamin B12 current"),
    ],
)
def test_a_drug_stands_as_at_the_letters_end(stand_in, letter, wanted):
    rows = stand_in.rows(marked(letter), "medication", "text status")
    assert ", ".join(map(" ".join, rows)) == wanted


def test_the_last_dose_counts_and_a_list_may_name_a_drug_twice(stand_in):
    letter = (
        "[Ramipril](DRUG admission) [5 mg](DOSE) [1-0-0](FREQUENCY)\n\nSo blieb es nicht.\n\n"
        "[Ramipril](DRUG discharge) [2,5 mg](DOSE)\n[Tavor](DRUG) [1 mg](DOSE) [früh](FREQUENCY)\n"
        "[Tavor](DRUG) [2 mg](DOSE) [abends](FREQUENCY)"
    )
    assert stand_in.rows(letter, "medication", "text dose frequency evidence") == [
        ("Ramipril", "2,5 mg", "1-0-0", "Ramipril 2,5 mg"),
        ("Tavor", "1 mg | 2 mg", "früh | abends", "Tavor 2 mg abends"),
    ]


def test_a_model_without_statuses_gives_those_that_its_attributes_imply(stand_in):
    text = stand_in.learn(
        marked("[A](D negative), [B](D speculated), [C](D family), [E](D), [F](M)")
    )
    old = stand_in.known[text]
    stand_in.known[text] = old.edit_entities(
        replace(span, attributes={k: v for k, v in span.attributes.items() if k != "status"})
        for span in old.entities
    )
    statuses = stand_in.extract([{"text": text}]).tables["mentions"]["status"]
    assert list(statuses) == ["absent", "suspected", "family", "present", "current"]


def test_the_model_reads_the_page_and_the_tables_quote_the_letter(stand_in):
    letter = "Dg.:\r\n\r\n\r\nBei  Aufnahme fand sich im Röntgenbild keine\r\nPneu-\r\nmonie. Gut."
    stand_in.learn(
        "Dg.:\n\nBei Aufnahme fand sich im Röntgenbild keine\n[Pneumonie](DIAGNOSIS negative). Gut."
    )
    tables = stand_in.extract([{"text": letter}]).tables
    [row], [mention] = (tables[name].to_dict("records") for name in ("diagnoses", "mentions"))
    assert row["text"] == "Pneumonie"
    assert row["evidence"] == letter[10:-5]
    assert letter[mention["start"] : mention["end"]] == mention["text"] == "Pneu-\r\nmonie"


def test_each_value_has_a_row(stand_in):
    letter = (
        "[Hb](MEASUREMENT) von [9,1](VALUE) auf [11 g/dl](VALUE), [ANA](MEASUREMENT) [1:80](VALUE)"
    )
    first, second, third = stand_in.rows(letter, "measurements", "text value number unit")
    assert (first, second) == (("Hb", "9,1", 9.1, ""), ("Hb", "11 g/dl", 11, "g/dl"))
    assert math.isnan(third[2])


@pytest.mark.parametrize(
    ("value", "letter", "wanted"),
    [
        ("4.5mmol/l", "", (4.5, "mmol/l")),
        ("< 0,01 ng/ml", "", (0.01, "ng/ml")),
        ("-2,5", "", (-2.5, "")),
        ("120/80 mmHg", "", (120, "mmHg")),
        ("72/min", "", (72, "/min")),
        ("12.500 /µl", "", (12500, "/µl")),
        ("12'345", "", (12345, "")),
        ("1.234,5", "1.234,5", (1234.5, "")),
        ("1.234 U/l", "Hb 9,1", (1234, "U/l")),
        ("1.234 U/l", "Hb 9.1", (None, "U/l")),
        ("0.123", "", (0.123, "")),
        ("3-4 Punkte", "", (None, "Punkte")),
        ("1.2.3", "", (None, "")),
        ("negativ", "", (None, "")),
    ],
)
def test_a_value_is_read_or_left_empty(value, letter, wanted):
    assert number_and_unit(value, letter) == wanted


def test_a_heading_says_which_list_it_is_where_the_model_does_not(stand_in):
    letter = (
        "Medikamente bei Eintritt\n[ASS](M)\n[Tavor](M)\n\nGut.\nAustrittsmedikation:\n[ASS](M)"
    )
    rows = stand_in.rows(marked(letter), "medication", "text status")
    assert rows == [("ASS", "current"), ("Tavor", "stopped")]


def test_of_an_old_and_a_new_dose_the_row_has_the_new_one(stand_in):
    letter = "[Tavor](M) von [1 mg](DOSE) auf [0,5 mg](DOSE) gesenkt."
    assert stand_in.rows(letter.replace("(M)", "(DRUG)"), "medication", "dose") == [("0,5 mg",)]
