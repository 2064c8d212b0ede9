"""What is checked on the Hub before anything is created there, and collections of models."""

from huggingface_hub import Collection, HfApi, ModelInfo, get_session
from huggingface_hub.errors import RepositoryNotFoundError
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from geistmed.cards.history import Ancestor
from geistmed.data.locations import is_hub_id
from geistmed.errors import GeistmedError
from geistmed.hub.download import LOG_IN, explain_failure


def check_name(repo_id: str) -> str:
    """Return a repo id, and refuse one that the Hub does not allow."""
    if not is_hub_id(repo_id):
        raise GeistmedError(
            f"'{repo_id}' is no repo id. Give OWNER/NAME, each of letters a to z, digits, "
            "'-', '_' and '.', such as my-clinic/letters-ner."
        )
    return repo_id


def check_target(repo_id: str, public: bool) -> str:
    """Check the login, the name and the visibility, and return the id with its owner.

    Nothing is created, so a training that fails afterwards leaves no empty repo.
    """
    owner, _, name = check_name(repo_id).rpartition("/")
    with explain_failure():
        user = HfApi().whoami()
        if user.get("auth", {}).get("accessToken", {}).get("role") == "read":
            raise GeistmedError(f"Your token may only read. {LOG_IN}")
        repo_id = f"{owner or user['name']}/{name}"
        try:
            repo = check_visibility(repo_id, public)
        except RepositoryNotFoundError:
            groups = [group for group in user.get("orgs", []) if group.get("roleInOrg") != "read"]
            owners = [account["name"] for account in (user, *groups)]
            if owner and owner.lower() not in map(str.lower, owners):
                raise GeistmedError(
                    f"You are logged in as {user['name']}, who cannot create a repo under "
                    f"'{owner}'. Choose one of: {', '.join(owners)}."
                ) from None
            return repo_id
        HfApi().auth_check(repo.id, write=True)
        return repo.id


def check_visibility(repo_id: str, public: bool) -> ModelInfo:
    """Refuse a repo of the other visibility. The Hub would silently keep the one that it has."""
    repo = HfApi().model_info(repo_id)
    if not public and not repo.private:
        raise GeistmedError(
            f"{repo_id} exists and is public, so a private push is refused. Choose another "
            "name, or use `geistmed push --public` if everyone may have this model."
        )
    if public and repo.private:
        raise GeistmedError(
            f"{repo_id} exists and is private. Making it public would publish its earlier "
            "commits too: do that in the repo's settings on the Hub, or choose another name."
        )
    return repo


def check_metadata(card: str) -> None:
    """Have the Hub check a card's licence id and other metadata, which needs no repo."""
    # `ModelCard.validate` sends no token, and so would not reach a private Hub.
    with explain_failure():
        response = get_session().post(
            f"{HfApi().endpoint}/api/validate-yaml",
            json={"content": card, "repoType": "model"},
            headers=build_hf_headers(),
        )
        if response.status_code == 400:
            reasons = "; ".join(error["message"] for error in response.json()["errors"])
            raise GeistmedError(
                f"The Hub refuses the metadata in README.md: {reasons}. Correct it there, or with "
                "`geistmed card`."
            )
        hf_raise_for_status(response)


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
