"""FHIR's DocumentReference in JSON: one resource, a Bundle, or a bulk export's NDJSON."""

import base64
import email.message
import logging
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from geistmed.data.document import Document
from geistmed.data.formats import Annotation, Format, Read, ReadSettings
from geistmed.data.pages.html import decode, html_text
from geistmed.data.readers.jsonl import read_values
from geistmed.data.readers.letters import letter_text
from geistmed.data.streams import head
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


def _is_resource(record: Any) -> bool:
    """A resource's `text` is an object, so a record with a string there is a table's row."""
    if not isinstance(record, dict):
        return False
    return isinstance(record.get("resourceType"), str) and not isinstance(record.get("text"), str)


def _address(resource: Resource) -> str:
    return f"{resource['resourceType']}/{resource.get('id', '')}".rstrip("/")


def _version(resource: Resource) -> str | None:
    return (resource.get("meta") or {}).get("versionId")


def _addresses(entry: Resource) -> Iterator[str]:
    """Yields the URLs by which the resources of a Bundle can name one of its entries."""
    for url in filter(None, (_address(entry["resource"]), entry.get("fullUrl"))):
        yield from (url, f"{url}/_history/{_version(entry['resource'])}")


def _parts(url: str) -> tuple[str, str, str]:
    """Splits a reference into server, address and version. What it lacks is empty."""
    unversioned, _, version = url.partition("/_history/")
    absolute = re.fullmatch(r"https?://(.+)/([A-Z]\w+/[^/]+)", unversioned)
    return (absolute[1], absolute[2], version) if absolute else ("", unversioned, version)


def _unbundled(
    resource: Resource, origin: str, neighbours: dict[str, Resource]
) -> Iterator[tuple[Resource, str, dict[str, Resource]]]:
    """Yields each resource with its place, and with those of its Bundle by their addresses."""
    if resource["resourceType"] != "Bundle":
        yield resource, origin, neighbours
        return
    entries = dict(enumerate(resource.get("entry") or (), 1))
    entries = {number: entry for number, entry in entries.items() if entry.get("resource")}
    neighbours = {
        address: entry["resource"] for entry in entries.values() for address in _addresses(entry)
    }
    if any(link.get("relation") == "next" for link in resource.get("link") or ()):
        log.info("%s is one page of a search. Its next page is not fetched.", origin)
    for number, entry in entries.items():
        yield from _unbundled(entry["resource"], f"{origin}, entry {number}", neighbours)


def _resolve(url: str, resource: Resource, neighbours: dict[str, Resource]) -> Resource:
    """Returns the resource that a URL names if it came in the same record, or an empty one."""
    contained = {f"#{inner.get('id')}": inner for inner in resource.get("contained") or ()}
    _, address, version = _parts(url)
    names = (url, url.partition("/_history/")[0], f"{address}/_history/{version}", address)
    found = (contained.get(name) or neighbours.get(name) for name in names)
    fitting = (one for one in found if one and (not version or _version(one) in (None, version)))
    return next(fitting, {})


def _content_type(attachment: Resource) -> tuple[str, str | None]:
    """Returns the media type, which is empty if none is given, and the character set."""
    header = email.message.Message()
    header["Content-Type"] = given = attachment.get("contentType") or ""
    return given.partition(";")[0].strip().lower(), header.get_content_charset()


def _attachment_text(attachment: Resource, where: str) -> str:
    media_type, charset = _content_type(attachment)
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


def _text(
    resource: Resource, neighbours: dict[str, Resource], where: str, left_out: Counter[str]
) -> str:
    """Reads the best form of a document. Several attachments of that type are its parts."""
    attachments = [content.get("attachment") or {} for content in resource.get("content") or ()]
    attachments = [  # a Binary holds its `data` and `contentType` as an attachment does
        _resolve(attachment.get("url") or "", resource, neighbours) | attachment
        for attachment in attachments or [{}]
    ]
    media_types = [_content_type(attachment)[0] for attachment in attachments]
    present = {
        media_type
        for media_type, attachment in zip(media_types, attachments, strict=True)
        if attachment.get("data")
    }
    chosen = next((media_type for media_type in _KINDS if media_type in present), media_types[0])
    texts = [
        _attachment_text(attachment, where)
        for media_type, attachment in zip(media_types, attachments, strict=True)
        if media_type == chosen
    ]
    left_out.update(f"further attachments in {other}" for other in media_types if other != chosen)
    return "\n\n".join(dict.fromkeys(texts))


def _meta(
    resource: Resource, neighbours: dict[str, Resource], servers: dict[str, str]
) -> dict[str, str]:
    """`servers` collects the first server that the file names for each address."""

    def target(reference: Resource) -> str:
        """A reference's `display` is the patient's name, and is never taken."""
        url = reference.get("reference") or ""
        resolved = _resolve(url, resource, neighbours)
        if url.startswith("#"):  # such an id is the same for every patient
            reference, url = {"identifier": (resolved.get("identifier") or [{}])[0]}, ""
        server, address, _ = _parts(url)
        if server and servers.setdefault(address, server) != server:
            return f"{server}/{address}"  # Two servers give the same id to different patients.
        if address:
            return _address(resolved) if resolved.get("id") else address
        identifier = reference.get("identifier") or {}
        system, value = identifier.get("system"), str(identifier.get("value", ""))
        return f"{system}|{value}" if system and value else value

    context = resource.get("context") or {}
    encounters = context if isinstance(context, list) else context.get("encounter")  # R5, R4
    encounter: Any = encounters[0] if encounters and isinstance(encounters, list) else encounters
    meta = {
        "subject": target(resource.get("subject") or {}),
        "encounter": target(encounter or {}),
        "date": resource.get("date") or "",
        "status": "superseded" if resource.get("status") == "superseded" else "",
    }
    return {key: value for key, value in meta.items() if value}


def _documents(
    record: Resource, origin: str, left_out: Counter[str], servers: dict[str, str]
) -> Iterator[Read]:
    for resource, place, neighbours in _unbundled(record, origin, {}):
        if resource["resourceType"] != "DocumentReference":
            left_out[resource["resourceType"]] += 1
        elif "entered-in-error" in (resource.get("status"), resource.get("docStatus")):
            left_out["DocumentReference entered in error"] += 1
        else:
            try:
                text = _text(resource, neighbours, f"{place}: {_address(resource)}", left_out)
                meta = _meta(resource, neighbours, servers)
                yield Document(str(resource.get("id") or ""), text, origin=place, meta=meta)
            except GeistmedError as error:
                yield error


def _read(file: Path, settings: ReadSettings, annotation: Annotation | None) -> Iterator[Read]:
    left_out, servers = Counter[str](), dict[str, str]()
    for origin, record in read_values(file):
        if isinstance(record, GeistmedError):
            yield record
            continue
        try:
            yield from _documents(record, origin, left_out, servers)
        except (AttributeError, KeyError, TypeError):  # JSON of another shape than FHIR's
            yield GeistmedError(f"{origin}: this is no valid FHIR resource. Repair or remove it.")
    if left_out:
        counts = [f"{what} ({count:,})" for what, count in left_out.items()]
        log.warning("%s: these are not read as documents: %s.", file, listed(counts))


def _recognises(file: Path, settings: ReadSettings, annotation: Annotation | None) -> bool:
    """Keys come in any order, so a large attachment may push `resourceType` out of the head."""
    start = head(file)
    if settings.text_column or not start.lstrip().startswith(("{", "[")):
        return False
    if not re.search(r'"(resourceType|attachment)"\s*:', start):
        return False
    records = (record for _, record in read_values(file) if not isinstance(record, GeistmedError))
    return _is_resource(next(records, None))


FHIR = Format(
    read=_read, suffixes=(".ndjson", ".jsonl", ".json", ".txt", ""), recognises=_recognises
)
