"""The task `relations`: its pairs and scores against brute force, and tiny models that learn."""

import json
import random
import re
import shutil
import tracemalloc
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit

import geistmed
from geistmed import Document, Entity, GeistmedError, Predictor, Relation
from geistmed.tasks import relations as layout
from geistmed.tasks.encoding import DocumentEncoder
from geistmed.tasks.relations import RELATIONS
from geistmed.tasks.span_scores import JudgedDocument, relation_items
from geistmed.tasks.spans import WEIGHT
from tests import tiny
from tests.finetuning import toy

STATES = {"Knie": "links", "Lunge": "gut", "Wunde": "heilt"}
LABELS = dict.fromkeys(STATES, "SITE") | dict.fromkeys(STATES.values(), "STATE")


def document_of(words, links=(), label="state"):
    """Make a document whose entities are the words of `LABELS`. Links are places among `words`."""
    starts = np.cumsum([0, *(len(word) + 1 for word in words)]).tolist()
    places = [place for place, word in enumerate(words) if word in LABELS]
    entities = [Entity(starts[at], starts[at + 1] - 1, LABELS[words[at]]) for at in places]
    relations = [Relation(label, places.index(head), places.index(tail)) for head, tail in links]
    return Document("1", " ".join(words), entities=tuple(entities), relations=tuple(relations))


def by_meaning(rng):
    """A state belongs to the site that it suits, wherever that stands."""
    sites = rng.sample(list(STATES), 3)
    words = [*sites, *(STATES[site] for site in sites[:2]), *["und"] * rng.randint(0, 6)]
    rng.shuffle(words)
    return words, [(words.index(site), words.index(STATES[site])) for site in sites[:2]]


def by_cue(rng):
    """A state between two sites belongs to the one on whose side `wurde` stands."""
    first, second = rng.sample(list(STATES), 2)
    cued, other = ["und"] * rng.randint(0, 2) + ["wurde"], ["und"] * rng.randint(0, 3)
    words = [first, *cued, rng.choice(list(STATES.values())), *other, second]
    if rng.random() < 0.5:
        return words, [(0, len(cued) + 1)]
    return words[::-1], [(len(words) - 1, len(other) + 1)]


def letters(clause, count, clauses, seed):
    rng, documents = random.Random(seed), []
    for number in range(count):
        words, links = [], []
        for _ in range(clauses):
            clause_words, clause_links = clause(rng)
            links += [(head + len(words), tail + len(words)) for head, tail in clause_links]
            words += [*clause_words, "."]
        documents.append(replace(document_of(words, links), id=str(number)))
    return documents


def prepared(documents, length=64):
    """Return the encoded documents, a model's config, and its class ids."""
    classes, settings = RELATIONS.prepare(["SITE", "STATE"], documents)
    config = SimpleNamespace(id2label=dict(enumerate(classes)), **settings)
    encoded = list(map(DocumentEncoder(tiny.tokenizer(), length), documents))
    return encoded, config, {name: index for index, name in enumerate(classes)}


def constant_logits(encoded, outputs):
    return [np.tile(outputs, (len(window.input_ids), 1)) for window in encoded.windows]


EXAMPLE = document_of(["Knie", "gut"], [(0, 1)])


# The pairs and their logits


@given(st.lists(st.sampled_from(["Knie", "gut", "und", ",", ".", "\n"]), max_size=14))
def test_pairs_and_their_features_equal_brute_force(words):
    document = document_of(words)
    (_, encoded), _, class_ids = prepared([EXAMPLE, document])
    pairs = layout.find_pairs(document, encoded.words, class_ids)
    places = [place for place, word in enumerate(words) if word in LABELS]
    wanted = [
        (head, tail)
        for head, tail in permutations(places, 2)
        if (words[head], words[tail]) == ("Knie", "gut")
    ]
    assert [(places[head], places[tail]) for _, head, tail in pairs.links] == wanted

    def between(pair):
        return words[min(pair) + 1 : max(pair)]

    def distance(pair):
        return len(between(pair)) - between(pair).count("\n")

    def separation(pair):
        return *(between(pair).count(sign) for sign in "\n.,"), distance(pair)

    for pair, row in zip(wanted, pairs.table[:, layout.FEATURES_AT :].tolist(), strict=True):
        of_head, of_tail = (
            [other for other in wanted if other[end] == pair[end]] for end in (0, 1)
        )
        assert row == [
            pair[1] < pair[0],
            distance(pair) == 0,
            round(np.log2(distance(pair) + 1)),
            *(min(between(pair).count(word), 2) for word in ("Knie", "gut", "\n", ".", ",")),
            pair == min(of_tail, key=distance),
            pair == min(of_tail, key=separation),
            pair == min(of_head, key=separation),
        ]


def test_pairs_grow_with_the_length_and_reach_a_whole_list():
    def count(document):
        (_, encoded), _, class_ids = prepared([EXAMPLE, document])
        return len(layout.find_pairs(document, encoded.words, class_ids).links)

    assert count(document_of(["Knie", "gut"] * 500)) <= 500 * 2 * layout.NEIGHBOURS
    assert count(document_of(["Knie"] * 50 + ["gut"])) == 50
    assert count(document_of(["Knie"] + ["gut"] * 50)) == 50


def test_the_loss_and_the_decoding_give_a_pair_the_same_probability():
    [encoded], _, class_ids = prepared(letters(by_meaning, 1, 1, 0))
    [targets] = RELATIONS.targets(encoded, class_ids)
    torch.manual_seed(0)
    logits = torch.randn(2, len(encoded.windows[0].input_ids), len(class_ids))
    pairs = layout.find_pairs(encoded.document, encoded.words, class_ids)
    probabilities = layout.pair_probabilities(encoded, [logits[1].numpy()], pairs.table)
    gold = {(link.label, link.head, link.tail) for link in encoded.document.relations}
    truths = np.array([link in gold for link in pairs.links])
    expected = -np.log(np.where(truths, probabilities, 1 - probabilities)).sum()
    labels = RELATIONS.collate([targets[:0], targets[-len(truths) :]])
    loss = RELATIONS.loss(logits, torch.from_numpy(labels))
    assert loss.item() / targets[-1, WEIGHT] == pytest.approx(expected, rel=1e-4)


def test_an_untrained_head_relates_by_line_and_across_windows_but_not_beyond_its_reach():
    lines = ["Knie", "und", "und", "gut", "\n", "Lunge", "und", "heilt", "\n"]
    encoded, config, class_ids = prepared([document_of(lines, [(0, 3), (5, 7)])] * 20, 16)
    targets = [rows for document in encoded for rows in RELATIONS.targets(document, class_ids)]
    biases = logit(RELATIONS.priors(targets))

    def related(words, outputs, truncate=False):
        encoded = DocumentEncoder(tiny.tokenizer(), 16, truncate)(document_of(words))
        predicted = RELATIONS.decode(encoded, constant_logits(encoded, outputs), config, True)
        return [(link.head, link.tail) for link in predicted.relations]

    assert related(lines * 10, biases) == [(head, head + 1) for head in range(0, 40, 2)]
    assert related(lines * 10, biases, truncate=True) == [(0, 1), (2, 3), (4, 5), (6, 7)]
    always = np.zeros(len(class_ids))
    always[list(layout.type_outputs(class_ids).values())] = 9
    assert related(["Knie", *["und"] * config.relation_reach, "gut"], always) == [(0, 1)]
    assert related(["Knie", *["und"] * (config.relation_reach + 1), "gut"], always) == []
    assert related([], always) == []


def test_decoding_needs_little_more_than_a_copy_of_the_outputs_and_their_sums():
    _, config, class_ids = prepared([EXAMPLE])
    encoded = DocumentEncoder(tiny.tokenizer(), 512)(document_of(["und"] * 5000))
    logits = constant_logits(encoded, np.full(len(class_ids), -9, np.float32))
    tracemalloc.start()
    RELATIONS.decode(encoded, logits, config)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 * encoded.length * len(class_ids)  # 4 bytes for an output, and 8 for its sum


def test_a_letter_of_over_a_million_characters_is_refused():
    RELATIONS.check(Document("letter", "a" * 1_000_000))
    with pytest.raises(GeistmedError, match=r"letter: .* the limit is 1,000,000\. Split"):
        RELATIONS.check(Document("letter", "a" * 1_000_001))


def test_given_relations_are_predicted_anew_and_the_gold_never_counts_as_predicted():
    document = document_of(["Knie", "gut", "Lunge"], [(0, 1)])
    marked = [replace(entity, attributes={"old": True}) for entity in document.entities]
    relations = (*document.relations, Relation("near", 0, 2))
    document = replace(document, entities=tuple(marked), relations=relations)
    _, config, class_ids = prepared([EXAMPLE])
    encoded = DocumentEncoder(tiny.tokenizer(), 64)(document)
    outputs = [-9.0 * name.startswith(("inside:", layout.TYPE_PREFIX)) for name in class_ids]
    never = constant_logits(encoded, np.array(outputs))
    assert RELATIONS.decode(encoded, never, config, True).relations == (Relation("near", 0, 2),)
    metrics = RELATIONS.score([document], [RELATIONS.decode_for_scoring(encoded, never, config)])
    assert (metrics["relation_given_f1"], metrics["attribute_given_f1"]) == (0, 0)


def test_what_cannot_be_learned_is_refused_or_counted():
    with pytest.raises(GeistmedError, match="no relations"):
        RELATIONS.prepare(["SITE", "STATE"], [document_of(["Knie", "gut"])])
    far = document_of(["Knie", *["und"] * 20, "gut"], [(0, 21), (0, 0)])
    unpaired, split = RELATIONS.warnings(prepared([far], 16)[0])
    assert unpaired.startswith("1 relation links a span to itself")
    assert split.startswith("1 relation links spans that no window holds")


def test_a_span_that_is_marked_twice_keeps_the_relations_of_both():
    site, state = EXAMPLE.entities
    twice = replace(EXAMPLE, entities=(site, site, state), relations=(Relation("state", 1, 2),))
    assert RELATIONS.usable([twice], "data") == [EXAMPLE]


# The scores

SPANS = [Entity(4 * place, 4 * place + 3, label) for place in range(3) for label in "AB"]


@st.composite
def annotations(draw, entities=None):
    entities = entities or draw(st.lists(st.sampled_from(SPANS), min_size=2, unique=True))
    ends = st.integers(0, len(entities) - 1)
    relations = st.builds(Relation, st.sampled_from("rs"), ends, ends)
    return Document(
        "", "ist " * 3, entities=tuple(entities), relations=draw(st.lists(relations, min_size=1))
    )


def triples(documents, label=None):
    return {
        (number, link.label, document.entities[link.head], document.entities[link.tail])
        for number, document in enumerate(documents)
        for link in document.relations
        if label in (None, link.label)
    }


def f1(gold, predicted):
    return pytest.approx(2 * len(gold & predicted) / max(len(gold) + len(predicted), 1))


@given(st.lists(st.tuples(annotations(), annotations()), min_size=1, max_size=3), st.data())
def test_scores_equal_brute_force(documents, data):
    gold, predicted = zip(*documents, strict=True)
    on_gold = [data.draw(annotations(document.entities)) for document in gold]
    judged = [
        JudgedDocument(**vars(found), gold_spans=told.entities, gold_span_relations=told.relations)
        for found, told in zip(predicted, on_gold, strict=True)
    ]
    metrics = RELATIONS.score(gold, judged)
    assert metrics["relation_f1"] == f1(triples(gold), triples(predicted))
    assert metrics["relation_given_f1"] == f1(triples(gold), triples(on_gold))
    assert metrics["overall_f1"] == (metrics["f1"] + metrics["relation_given_f1"]) / 2
    for label in {triple[1] for triple in triples(gold)}:
        scores = metrics["per_relation"][label]
        assert scores["f1"] == f1(triples(gold, label), triples(predicted, label))
        assert scores["given_f1"] == f1(triples(gold, label), triples(on_gold, label))
        assert scores["support"] == len(triples(gold, label))

    def on_shared_spans(side):
        shared = [{*truth.entities} & {*found.entities} for truth, found in documents]
        return {triple for triple in triples(side) if {*triple[2:]} <= shared[triple[0]]}

    from_files = RELATIONS.score(gold, predicted)["relation_given_f1"]
    assert from_files == f1(on_shared_spans(gold), on_shared_spans(predicted))


def test_intervals_are_those_of_a_bootstrap_over_documents():
    missed = replace(EXAMPLE, relations=())
    metrics = RELATIONS.score([EXAMPLE] * 100, [EXAMPLE, missed] * 50, True)
    recalls = np.array([0.4, 0.6])  # the binomial distribution's 2.5% and 97.5%
    expected = pytest.approx((2 * recalls / (1 + recalls)).tolist(), abs=0.02)
    assert metrics["intervals"]["relation_f1"] == expected
    assert metrics["intervals"]["relation_given_f1"] == expected
    assert metrics["per_relation"]["state"]["intervals"]["f1"] == expected


# Tiny models


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return toy.source(tmp_path_factory.mktemp("source"))


def train(source, folder, clause, **settings):
    data = {"train": letters(clause, 128, 2, 0), "test": letters(clause, 4, 20, 1)}
    return toy.train(source, "relations", folder, validate=False, lr=1e-2, **data | settings)


@pytest.fixture(scope="module")
def model(source, tmp_path_factory):
    return train(source, tmp_path_factory.mktemp("model"), by_meaning, epochs=12, augment=False)


def share_of_nearest(documents):
    """Return the share of the relations whose head is the site that is nearest to their tail."""
    hits = []
    for document in documents:
        sites = [entity for entity in document.entities if entity.label == "SITE"]
        for link in document.relations:
            state = document.entities[link.tail]
            gaps = {site: max(site.start - state.end, state.start - site.end) for site in sites}
            hits.append(min(gaps, key=gaps.get) == document.entities[link.head])
    return np.mean(hits)


def test_a_model_learns_which_spans_suit_each_other_in_letters_of_many_windows(model):
    assert share_of_nearest(letters(by_meaning, 4, 20, 1)) < 0.5
    assert model.metrics["relation_f1"] > 0.95
    assert model.metrics["relation_given_f1"] > 0.95


def test_it_relates_spans_that_no_window_holds_together(model):
    encoder = DocumentEncoder(tiny.tokenizer(), 10)
    document = document_of(["Knie", *["und"] * 5, "Lunge", "Wunde", "links", "."], [(0, 8)])
    assert all(len(window.tokens) < 9 for window in encoder(document).windows)
    predicted = Predictor(model.out, max_length=10)(document.text)
    assert relation_items(predicted) == relation_items(document)


def test_lora_learns_a_cue_between_the_spans_from_swapped_mentions(source, tmp_path):
    result = train(source, tmp_path, by_cue, epochs=8, lora=True)
    assert (result.out / "adapter").is_dir()
    assert toy.last_step(result.out)["settings"]["augment"]
    assert share_of_nearest(letters(by_cue, 4, 20, 1)) < 0.5
    assert result.metrics["relation_f1"] > 0.9


def test_the_terminal_and_the_card_show_relations(model, cli, tmp_path):
    document = document_of(["Knie", "Lunge", "links", "gut", "Wunde", "."], [(0, 2), (1, 3)])
    shown = cli("predict", model.out, "--text", document.text).stdout
    assert re.search(r"Knie \(0\) +state +links \(11\) +[01]\.\d{4}", shown)
    spans = tiny.write_jsonl(tmp_path / "spans.jsonl", [replace(document, relations=()).to_dict()])
    out = tmp_path / "related.jsonl"
    assert cli("predict", model.out, spans, "--keep-spans", "--out", out).code == 0
    assert list(geistmed.read_documents(out, task="relations")) == [document]
    assert "relation extractor" in (model.out / "README.md").read_text("utf-8")


def test_the_report_shows_wrong_relations_in_their_text(model, cli, tmp_path):
    words = ["Knie", "Lunge", "links", "gut", "Wunde", "."]
    gold = document_of(words, [(0, 2), (4, 3)])
    gold = replace(gold, relations=(gold.relations[0], replace(gold.relations[1], label="<b>")))
    data, report = tiny.write_jsonl(tmp_path / "gold.jsonl", [gold.to_dict()]), tmp_path / "r.html"
    metrics = cli("evaluate", model.out, data, "--report", report, "--json").json["metrics"]
    assert (metrics["f1"], metrics["relation_f1"]) == (1, 0.5)
    page = report.read_text("utf-8")
    assert "<h2>Relations</h2>" in page
    assert "1 of 1 documents have an error" in page
    quotes = re.findall(r"<blockquote.*?>(.*?)</blockquote>", page, re.DOTALL)
    assert [re.sub("<.*?>", "", quote.replace("<small", "/<")) for quote in quotes] == [
        "/spurious relation: state Knie Lunge/head links gut/tail Wunde .",
        "/missed relation: &lt;b&gt; Knie Lunge links gut/tail Wunde/head .",
    ]


def test_a_stored_model_gives_its_old_relations(tmp_path):
    archive = Path(__file__).parents[1] / "stored" / "1" / "relations.tar.xz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    old = json.loads((tmp_path / "relations" / "expected.json").read_text("utf-8"))
    relations = Predictor(tmp_path / "relations")(old["text"]).to_dict()["relations"]
    assert relations == [pytest.approx(relation, abs=1e-3) for relation in old["relations"]]


@pytest.mark.slow
def test_the_onnx_export_predicts_the_same(model, tmp_path):
    export = geistmed.export(geistmed.ExportSettings(model.out, tmp_path / "onnx", to="onnx"))
    documents = letters(by_meaning, 3, 10, 2)
    exported, original = (list(Predictor(out).stream(documents)) for out in (export.out, model.out))
    assert exported == original
    scores, expected = (
        [link.score for document in side for link in document.relations]
        for side in (exported, original)
    )
    assert len(scores) > 50
    assert scores == pytest.approx(expected, abs=2e-3)
