"""Looking up a model and its targets in the database, where a model is a row of `mappings`."""

from gateway import store
from gateway.base import inputs
from gateway.base.errors import NotFoundError
from models import Mapping, MappingTarget


def find(name: str) -> Mapping:
    """The model or alias of this name, in any letter case. An exact match comes first."""
    model = Mapping.get_or_none(Mapping.name == name.strip().encode(errors="replace").decode())
    if model is None:
        folded, known = inputs.fold(name), store.rows("SELECT id, name FROM mappings ORDER BY id")
        model = next((Mapping.get_by_id(row_id) for row_id, other in known if other.casefold() == folded), None)
    if model is None:
        raise NotFoundError(
            "There is no model named {name!r}.",
            code="no_such_model",
            hint="`gateway model list` shows them.",
            name=name.strip(),
        )
    return model


def alias_named(name: str) -> Mapping | None:
    return Mapping.get_or_none(Mapping.name == inputs.name(name), Mapping.alias_of.is_null(False))


def targets_of(model: Mapping) -> list[MappingTarget]:
    """Oldest first. An alias has none."""
    return list(MappingTarget.select().where(MappingTarget.mapping == model).order_by(MappingTarget.id))


def find_target(model: Mapping, target_id: int) -> MappingTarget:
    target = next((row for row in targets_of(model) if row.id == target_id), None)
    if target is None:
        raise NotFoundError(
            "{name} has no target {id}.",
            code="no_such_target",
            hint="`gateway model show` lists their ids.",
            name=model.name,
            id=target_id,
        )
    return target
