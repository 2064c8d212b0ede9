"""The document that every reader yields, and its form in JSON Lines."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from geistmed.data.notebook import marked_html
from geistmed.errors import GeistmedError


@dataclass(frozen=True)
class Candidate:
    """An entry of a terminology that an entity may refer to.

        Candidate(code="C09AA05", name="Ramipril", score=0.9)

    Attributes:
        code: The entry's code.
        name: The entry's name in the terminology.
        score: How near the entity's text is to the entry, from 0 to 1.
    """

    code: str
    name: str
    score: float


@dataclass(frozen=True, order=True)
class Entity:
    """A labelled span of a document's text.

        document = Document("a", "Ramipril 5 mg", entities=(Entity(0, 8, "DRUG"),))
        document.entities[0].text  # "Ramipril"

    Two entities are equal if their offsets, fragments and label are.

    Attributes:
        start: The offset of its first character. Offsets count Python characters from 0.
        end: The offset after its last character.
        label: Its kind, such as `DRUG`.
        score: A prediction's probability.
        fragments: For a span with gaps, the start and end of each part, from `start` to `end`.
        attributes: What else is said of it, such as `{"negated": True}`.
        code: Its code in a terminology, such as `C09AA05`.
        candidates: The terminology's entries that are nearest to it, the best first.
        code_system: The name of the code's terminology, such as `ATC`, where it is known.
        second_code: The code that goes with `code` in a pair, such as ICD-10's asterisk code.
        has_subcodes: Whether `code` is a category, which the terminology divides further.
        text: The text that it covers, with a space for each gap. The `Document` that holds the
            entity sets it; it is empty in an entity that is not yet in a document.
    """

    start: int
    end: int
    label: str
    score: float | None = field(default=None, compare=False)
    fragments: tuple[tuple[int, int], ...] = ()
    attributes: dict[str, bool | str] = field(default_factory=dict, compare=False)
    code: str | None = field(default=None, compare=False)
    candidates: tuple[Candidate, ...] = field(default=(), compare=False)
    code_system: str | None = field(default=None, compare=False)
    second_code: str | None = field(default=None, compare=False)
    has_subcodes: bool = field(default=False, compare=False)
    # `dataclasses.replace` does not copy it, so an entity that is moved never keeps its old text.
    text: str = field(default="", init=False, compare=False)

    @property
    def parts(self) -> tuple[tuple[int, int], ...]:
        """The start and end of each fragment, or of the whole span if it has no gaps."""
        return self.fragments or ((self.start, self.end),)

    @property
    def code_name(self) -> str | None:
        """The terminology's name for the entity's code, if one of the candidates gives it."""
        return next((entry.name for entry in self.candidates if entry.code == self.code), None)

    def covered(self, text: str) -> str:
        """Return the part of `text` that the entity covers, with a space for each gap."""
        if not self.fragments:
            return text[self.start : self.end]
        return " ".join(text[start:end] for start, end in self.fragments)

    def to_dict(self) -> dict[str, Any]:
        """Return the entity as JSON Lines holds it, without the keys that are empty."""
        fields: dict[str, Any] = {"start": self.start, "end": self.end, "label": self.label}
        if self.score is not None:
            fields["score"] = self.score
        if self.fragments:
            fields["fragments"] = [list(fragment) for fragment in self.fragments]
        for name in ("attributes", "code", "code_system", "second_code", "has_subcodes"):
            if value := getattr(self, name):
                fields[name] = value
        if self.candidates:
            fields["candidates"] = [asdict(candidate) for candidate in self.candidates]
        if self.text:
            fields["text"] = self.text
        return fields

    def _with_text_from(self, text: str) -> "Entity":
        """Copy the entity where its text changes, since another document may hold it too."""
        covered = self.covered(text)
        if covered == self.text:
            return self
        entity = object.__new__(type(self))
        vars(entity).update(vars(self), text=covered)
        return entity


@dataclass(frozen=True, order=True)
class Relation:
    """A labelled link from one entity of a document to another.

        relation = Relation("dose", head=0, tail=1)
        drug, dose = document.entities[relation.head], document.entities[relation.tail]

    Attributes:
        label: Its kind, such as `dose`.
        head: The index in `Document.entities` of the entity that it starts from.
        tail: The index of the entity that it points to.
        score: A prediction's probability. It is not compared.
    """

    label: str
    head: int
    tail: int
    score: float | None = field(default=None, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the relation as JSON Lines holds it."""
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class Document:
    """A text with what is known or predicted about it.

        Document("a", "Ramipril 5 mg", entities=(Entity(0, 8, "DRUG"), Entity(9, 13, "DOSE")),
                 relations=(Relation("dose", head=0, tail=1),))

    Where `entities`, `label` or `labels` is None, the document is not annotated in that way. An
    empty tuple says that it is annotated and has none. In a notebook, a document shows its text
    with the entities marked.

    Attributes:
        id: Its name, which tells it from the other documents.
        text: Its text.
        text_pair: A second text, for tasks that compare two.
        entities: Its labelled spans.
        label: Its one class.
        labels: Its classes, where it can have several.
        scores: A prediction's probability for every class.
        origin: Where it was read, such as "letters.csv, line 3", for messages.
        meta: The input's other columns.
        evidence: For each predicted class, the `start`, `end` and `score` of the passages that
            speak for it.
        relations: The links between its entities. They refer to entities by index, so reorder
            or drop entities with `edit_entities`.
    """

    id: str
    text: str
    text_pair: str | None = None
    entities: tuple[Entity, ...] | None = None
    label: str | None = None
    labels: tuple[str, ...] | None = None
    scores: dict[str, float] | None = None
    origin: str = field(default="", compare=False, repr=False)
    meta: dict[str, Any] = field(default_factory=dict, compare=False)
    evidence: dict[str, list[dict[str, Any]]] = field(default_factory=dict, compare=False)
    relations: tuple[Relation, ...] = ()

    def __post_init__(self) -> None:
        if self.entities is None:  # taking the spans away takes their relations too
            object.__setattr__(self, "relations", ())
            return
        entities = tuple([entity._with_text_from(self.text) for entity in self.entities])
        object.__setattr__(self, "entities", entities)
        object.__setattr__(self, "relations", tuple(self.relations))
        for relation in self.relations:
            if not (0 <= relation.head < len(entities) and 0 <= relation.tail < len(entities)):
                raise GeistmedError(
                    f"the relation '{relation.label}' links the entities {relation.head} and "
                    f"{relation.tail}, but the document has {len(entities)}. Its head and tail "
                    "are indices in the list of entities, counted from 0."
                )

    @property
    def texts(self) -> list[str]:
        """The text, followed by the second text if there is one."""
        return [self.text] if self.text_pair is None else [self.text, self.text_pair]

    def edit_entities(
        self,
        edited: Iterable[Entity | None] | None = None,
        *,
        sort: bool = False,
        merge: bool = False,
    ) -> "Document":
        """Return a copy with other entities, in which each relation still links the same ones.

            sure = document.edit_entities(e if e.score >= 0.9 else None for e in document.entities)

        Args:
            edited: For each entity in turn, the one that takes its place, or None to drop it with
                its relations. Any further ones are added. By default the entities stay as they are.
            sort: Put the entities in the order of the text.
            merge: Keep only the first of equal entities, with the relations of all of them.
        """
        if edited is None and self.entities is None:
            return self
        successors = list((self.entities or ()) if edited is None else edited)
        if len(successors) < len(self.entities or ()):
            raise ValueError("Give a successor for every entity, or None to drop it.")
        kept = [(entity, index) for index, entity in enumerate(successors) if entity is not None]
        entities: list[Entity] = []
        first_index: dict[Entity, int] = {}
        new_index: dict[int, int] = {}
        for entity, old_index in sorted(kept) if sort else kept:
            index = first_index.setdefault(entity, len(entities)) if merge else len(entities)
            new_index[old_index] = index
            if index == len(entities):
                entities.append(entity)
        relations = dict.fromkeys(  # merging can make two relations equal
            replace(relation, head=new_index[relation.head], tail=new_index[relation.tail])
            for relation in self.relations
            if relation.head in new_index and relation.tail in new_index
        )
        return replace(self, entities=tuple(entities), relations=tuple(relations))

    def _content(self) -> dict[str, Any]:
        """Return the texts and annotations, without the id and what only comes along with them."""
        fields = {
            "text": self.text,
            "text_pair": self.text_pair,
            "entities": self.entities and [entity.to_dict() for entity in self.entities],
            "relations": [relation.to_dict() for relation in self.relations] or None,
            "label": self.label,
            "labels": self.labels,
            "scores": self.scores,
        }
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in fields.items()
            if value is not None
        }

    def to_dict(self) -> dict[str, Any]:
        """Return the document as JSON Lines holds it."""
        optional = {name: value for name in ("evidence", "meta") if (value := getattr(self, name))}
        return {"id": self.id, **self._content(), **optional}

    def to_json(self) -> str:
        """Return the document as one line of JSON Lines, without the line break."""
        return json.dumps(self.to_dict(), ensure_ascii=False)

    def _repr_html_(self) -> str:
        return marked_html(self.to_dict())


def fingerprint(documents: Iterable[Document]) -> str:
    """Identify the documents' content, whatever format it was read from.

    Stored runs hold this value, so it must stay the same for the same documents in every release.
    """
    digest = hashlib.sha256()
    for document in documents:
        content = document._content()
        for entity in content.get("entities", ()):
            entity.pop("text", None)
        digest.update(json.dumps({"id": None, **content}).encode())
    return digest.hexdigest()[:16]
