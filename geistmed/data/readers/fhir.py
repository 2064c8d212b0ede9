"""FHIR's DocumentReference in JSON: one resource, a Bundle, or a bulk export's NDJSON."""

import base64
import email.message
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from geistmed.data.document import Document
from geistmed.data.formats import Annotation, Format, Read, ReadSettings
from geistmed.data.pages.html import html_text
from geistmed.data.readers.jsonl import read_values
from geistmed.data.readers.letters import letter_text
from geistmed.data.streams import File, decode, head
from geistmed.errors import GeistmedError, listed

log = logging.getLogger(__name__)

Resource = dict[str, Any]

# The content types that are read. Where a document comes in several, the earliest here is taken.
_KINDS = {
    "text/plain": "text",
    "text/markdown": "text",
    "text/html": "html",
    "application/xhtml+xml": "html",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "application/pdf": "pdf",
}


def _address(resource: Resource) -> str:
    return f"{resource['resourceType']}/{resource.get('id', '')}".rstrip("/")


def _version(resource: Resource) -> str | None:
    return (resource.get("meta") or {}).get("versionId")


def _parts(url: str) -> tuple[str, str, str]:
    """Split a reference into server, address and version. What it lacks is empty."""
    unversioned, _, version = url.partition("/_history/")
    absolute = re.fullmatch(r"https?://(.+)/([A-Z]\w+/[^/]+)", unversioned)
    return (absolute[1], absolute[2], version) if absolute else ("", unversioned, version)


def _by_url(entries: list[Resource]) -> dict[str, Resource]:
    """Return the resources of a Bundle by all the URLs with which they can name one another."""
    return {
        name: resource
        for entry in entries
        if (resource := entry.get("resource"))
        for url in filter(None, (_address(resource), entry.get("fullUrl")))
        for name in (url, f"{url}/_history/{_version(resource)}")
    }


def _resolve(url: str | None, resource: Resource, bundle: dict[str, Resource]) -> Resource:
    """Return the resource that a URL names if it came in the same record, or an empty one."""
    if url and url.startswith("#"):
        contained = resource.get("contained") or ()
        return next((inner for inner in contained if url == f"#{inner.get('id')}"), {})
    if not (url and bundle):
        return {}
    _, address, version = _parts(url)
    names = (url, url.partition("/_history/")[0], f"{address}/_history/{version}", address)
    found = filter(None, map(bundle.get, names))
    return next((one for one in found if not version or _version(one) in (None, version)), {})


@lru_cache
def _content_type(given: str | None) -> tuple[str, str | None]:
    """Return the media type, which is empty if none is given, and the character set."""
    header = email.message.Message()
    header["Content-Type"] = given = given or ""
    return given.partition(";")[0].strip().lower(), header.get_content_charset()


def _attachment_text(attachment: Resource, where: str) -> str:
    media_type, charset = _content_type(attachment.get("contentType"))
    if not attachment.get("data"):
        has = f"only the URL {attachment['url'][:200]}" if attachment.get("url") else "no content"
        raise GeistmedError(
            f"{where} has {has}, and nothing is fetched. Export it with the attachment's data."
        )
    if media_type not in _KINDS:
        raise GeistmedError(
            f"{where} has the content type '{media_type}', which is not read. Export it as plain "
            "text, HTML, Word or PDF."
        )
    try:
        encoded = "".join(attachment["data"].split())
        content = base64.b64decode(encoded + "=" * (-len(encoded) % 4), b"-_", validate=True)
    except ValueError:
        raise GeistmedError(f"{where} has data that is not base64. Export it again.") from None
    if (kind := _KINDS[media_type]) in ("docx", "pdf"):
        return letter_text(content, kind, where)
    text = decode(content, charset, where)
    return html_text(text, where) if kind == "html" else text


class _Reader:
    """A reader of one file's resources. `bundle` always holds those beside one, by their URLs."""

    def __init__(self) -> None:
        self.left_out = Counter[str]()
        self._servers: dict[str, str] = {}  # the first that the file names for each address

    def read(self, resource: Resource, origin: str, bundle: dict[str, Resource]) -> Iterator[Read]:
        try:
            if (kind := resource["resourceType"]) == "Bundle":
                yield from self._entries(resource, origin)
            elif kind != "DocumentReference":
                self.left_out[kind] += 1
            elif "entered-in-error" in (resource.get("status"), resource.get("docStatus")):
                self.left_out["DocumentReference entered in error"] += 1
            else:
                text = self._text(resource, bundle, f"{origin}: {_address(resource)}")
                meta = self._meta(resource, bundle)
                yield Document(str(resource.get("id") or ""), text, origin=origin, meta=meta)
        except GeistmedError as error:
            yield error
        except (AttributeError, KeyError, TypeError):  # JSON of another shape than FHIR's
            yield GeistmedError(f"{origin}: this is no valid FHIR resource. Repair or remove it.")

    def _entries(self, resource: Resource, origin: str) -> Iterator[Read]:
        bundle = _by_url(entries := resource.get("entry") or [])
        if any(link.get("relation") == "next" for link in resource.get("link") or ()):
            log.info("%s is one page of a search. Its next page is not fetched.", origin)
        for number, entry in enumerate(entries, 1):
            if entry.get("resource"):
                yield from self.read(entry["resource"], f"{origin}, entry {number}", bundle)

    def _text(self, resource: Resource, bundle: dict[str, Resource], where: str) -> str:
        """Read the best form of a document. Several attachments of that type are its parts."""
        by_type = defaultdict(list)
        for content in resource.get("content") or [{}]:
            attachment = content.get("attachment") or {}
            # A Binary holds its `data` and `contentType` as an attachment does.
            attachment = _resolve(attachment.get("url"), resource, bundle) | attachment
            by_type[_content_type(attachment.get("contentType"))[0]].append(attachment)
        present = (kind for kind in _KINDS if any(one.get("data") for one in by_type.get(kind, ())))
        parts = by_type.pop(next(present, next(iter(by_type))))
        texts = [_attachment_text(attachment, where) for attachment in parts]
        for media_type, others in by_type.items():
            self.left_out[f"further attachments in {media_type}"] += len(others)
        return "\n\n".join(dict.fromkeys(texts))

    def _meta(self, resource: Resource, bundle: dict[str, Resource]) -> dict[str, str]:
        def target(reference: Resource) -> str:
            """Name what a reference points to. Its `display` is a patient's name, and not taken."""
            url = reference.get("reference") or ""
            resolved = _resolve(url, resource, bundle)
            if url.startswith("#"):  # such an id is the same for every patient
                reference, url = {"identifier": (resolved.get("identifier") or [{}])[0]}, ""
            server, address, _ = _parts(url)
            if server and self._servers.setdefault(address, server) != server:
                return f"{server}/{address}"  # Two servers give the same id to different patients.
            if address:
                return _address(resolved) if resolved.get("id") else address
            identifier = reference.get("identifier") or {}
            system, value = identifier.get("system"), str(identifier.get("value", ""))
            return f"{system}|{value}" if system and value else value

        context = resource.get("context") or {}
        visits = context if isinstance(context, list) else context.get("encounter") or {}  # R5, R4
        meta = {
            "subject": target(resource.get("subject") or {}),
            "encounter": target((visits[0] if isinstance(visits, list) else visits) or {}),
            "date": resource.get("date") or "",
            "status": "superseded" if resource.get("status") == "superseded" else "",
        }
        return {key: value for key, value in meta.items() if value}


def _read(file: File, settings: ReadSettings, annotation: Annotation | None) -> Iterator[Read]:
    reader = _Reader()
    for origin, record in read_values(file):
        if isinstance(record, GeistmedError):
            yield record
        else:
            yield from reader.read(record, origin, {})
    if counts := [f"{what} ({count:,})" for what, count in reader.left_out.items()]:
        log.warning("%s: these are not read as documents: %s.", file, listed(counts))


def _recognises(file: File, settings: ReadSettings, annotation: Annotation | None) -> bool:
    # Keys come in any order, so a large attachment may push `resourceType` out of the head.
    start = head(file).lstrip()
    is_likely = start[:1] in "{[" and re.search(r'"(resourceType|attachment)"\s*:', start)
    if settings.text_column or not is_likely:
        return False
    if re.match(r'\{\s*"resourceType"\s*:\s*"Bundle"', start):  # spares parsing a large file twice
        return True
    records = (record for _, record in read_values(file) if not isinstance(record, GeistmedError))
    match next(records, None):
        case {"text": str()}:  # a table's row, since a resource's `text` is an object
            return False
        case {"resourceType": str()}:
            return True
    return False


FHIR = Format(
    read=_read, suffixes=(".ndjson", ".jsonl", ".json", ".txt", ""), recognises=_recognises
)
