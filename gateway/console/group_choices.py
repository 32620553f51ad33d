"""The groups among which a customer or a visitor chooses, for menus and tabs."""

from gateway.accounts.group_access import Access
from gateway.base import inputs
from gateway.base.errors import NotFoundError
from gateway.billing import money
from gateway.console import pages

Choices = dict[str, tuple[Access, ...]]


def label(name: str, serving: tuple[Access, ...]) -> str:
    """A group's name with its multiplier, or with each of the groups that it tries."""
    shown = ", ".join(f"{group.name} ×{money.show_factor(group.multiplier)}" for group in serving)
    return shown if serving[0].name == name else f"{name} ({shown})"


def options(choices: Choices) -> list[tuple[str, str]]:
    return [(name, label(name, serving)) for name, serving in choices.items()]


def asked(choices: Choices) -> str | None:
    """The group that the page's address names, or else the first. None if there are no groups to choose from."""
    wanted = inputs.fold(pages.argument("group"))
    name = next((name for name in choices if wanted in ("", inputs.fold(name))), None)
    if wanted and name is None:
        raise NotFoundError("That does not exist. It may have been removed.", code="row_not_found")
    return name
