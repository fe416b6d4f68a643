"""Blocks saved on the Prefect server."""

from prefect.blocks.core import Block
from prefect.client.orchestration import get_client

from towpath.blocks.api_errors import prefect_errors
from towpath.blocks.file import BlocksFile
from towpath.blocks.registry import block_class, block_types, types_in_role
from towpath.errors import ConfigError, TowpathError


def _saved_types(name: str, role: str) -> list[str]:
    """Prefect knows a block by type and name. A pipeline gives the name alone, so that the type can differ."""
    with get_client(sync_client=True) as client:
        reply = client.request("POST", "/block_documents/filter", json={"block_documents": {"name": {"any_": [name]}}})
    return sorted({document["block_type"]["slug"] for document in reply.json()} & set(types_in_role(role)))


def load_saved(name: str, role: str) -> Block:
    doing = f"Reading the block `{name}`"
    with prefect_errors(doing):
        slugs = _saved_types(name, role)
    if not slugs:
        raise ConfigError(
            f"The Prefect server has no {role} block `{name}`. Save it with `towpath blocks apply`, or pass --blocks."
        )
    if len(slugs) > 1:
        raise ConfigError(f"The Prefect server has {' and '.join(f'{slug}/{name}' for slug in slugs)}. Delete one.")
    try:
        with prefect_errors(doing):
            # Without `_sync`, a hook that runs under a user's event loop would get a coroutine.
            block = block_class(slugs[0]).load(name, _sync=True)  # type: ignore[call-arg]
    except TowpathError:
        raise
    except Exception as error:  # see BlocksFile._build
        raise ConfigError(
            f"The block `{name}` cannot be set up ({type(error).__name__}). Check its credentials."
        ) from None
    assert isinstance(block, Block)
    return block


def register_types() -> list[str]:
    """Put the types in the UI's catalog, with the fields that they have here. Returns their slugs.

    A server knows only the types that are installed beside it, and a list of the collections' that may be out of date.
    """
    slugs = [
        slug for slug, (_, path) in block_types().items() if not path.startswith("prefect.")
    ]  # Prefect's own are protected
    for slug in slugs:
        block_class(slug).register_type_and_schema()
    return slugs


def save_all(file: BlocksFile) -> list[str]:
    """Nothing is saved unless every block can be. Returns each as type/name."""
    blocks = {name: file.block(name) for name in file.names}
    for name in blocks:
        slug = file.type_of(name)
        if others := [other for other in _saved_types(name, block_types()[slug][0]) if other != slug]:
            raise ConfigError(
                f"{file.path}: {name}: the server has a {others[0]} of that name. "
                f"Remove it first: prefect block delete {others[0]}/{name}"
            )
    # Blocks that others hold come first, so that those refer to them and do not keep a copy.
    for name in sorted(blocks, key=lambda name: _depth(blocks[name])):
        blocks[name].save(name, overwrite=True)
    return [f"{file.type_of(name)}/{name}" for name in blocks]


def _depth(block: Block) -> int:
    return 1 + max((_depth(value) for _, value in block if isinstance(value, Block)), default=0)
