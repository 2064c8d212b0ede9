"""Gathering the members of a family in a collection on the Hub."""

from huggingface_hub import Collection, HfApi
from huggingface_hub.errors import RepositoryNotFoundError

from geistmed.cards.history import Ancestor
from geistmed.errors import GeistmedError
from geistmed.hub.hub_errors import explain_failure


def open_collection(title: str, repo_id: str, public: bool) -> Collection:
    """Find the collection of this title under the repo's owner, or make one as visible as it."""
    with explain_failure():
        collection = HfApi().create_collection(
            title, namespace=_owner(repo_id), private=not public, exists_ok=True
        )
    if not public and not collection.private:
        raise GeistmedError(
            f"The collection '{title}' is public, so a private model is not added to it. Choose "
            "another title, or use `geistmed push --public` if everyone may have this model."
        )
    return collection


def gather(collection: Collection, repo_id: str, ancestors: list[Ancestor]) -> None:
    """Add a model to a collection, after those of its ancestors that have the same owner."""
    hub = HfApi()
    relatives = [model.hub_id for model in ancestors if _owner(model.hub_id) == _owner(repo_id)]
    with explain_failure():
        members = [relative for relative in relatives if _may_join(relative, collection)]
        for member in (*members, repo_id):
            hub.add_collection_item(collection.slug, member, "model", exists_ok=True)


def _owner(repo_id: str) -> str:
    return repo_id.partition("/")[0]


def _may_join(repo_id: str, collection: Collection) -> bool:
    try:
        is_private = HfApi().model_info(repo_id).private
    except RepositoryNotFoundError:  # It has been deleted, or only named with `card --repo-id`.
        return False
    return collection.private or not is_private
