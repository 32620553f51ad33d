"""An import's report: how much it carried, and each thing that it did not, with what to do about that."""

from collections import Counter
from collections.abc import Callable, Iterator
from enum import Enum
from typing import TypedDict

Progress = Callable[[str], None]


class Topic(Enum):
    """Each kind of loss, with its remedy, in the order in which they are shown."""

    PROVIDER = (
        "Providers that were not carried",
        "Put the cause right and import again, or add each with `gateway provider add` and `gateway model add`.",
    )
    MODEL = ("Models that were not carried", "Add any that you need with `gateway model add`.")
    UNPRICED = (
        "Models left without a price, which metered accounts cannot use",
        "Import again with --prices and the old site's price list, or set each with `gateway model set NAME "
        "--input-price DOLLARS --output-price DOLLARS`. `--catalog-prices on` sells one at the catalog's price.",
    )
    CATALOG_PRICE = (
        "Models whose price is not in the file, and so comes from the catalog",
        "Run `gateway catalog refresh` and check each with `gateway route NAME`, or import again with --prices.",
    )
    PENALTY_PRICE = (
        "Models that the old site charged at its high price for unknown names, as they are charged here",
        "Set a true price with `gateway model set`.",
    )
    PROVIDER_SETTING = (
        "Settings of providers and models that were not carried as they were",
        "If one matters, set what comes closest with `gateway provider set`, which takes --header and --body.",
    )
    LINK = (
        "Accounts that have no password here",
        "Send each its one-time link. `gateway admin password-link NAME` makes another. Their keys work meanwhile.",
    )
    RENAMED = (
        "Names that were taken or could not be used",
        "Nothing is needed: an account still signs in under its old name. Commands take the new one.",
    )
    ADMINISTRATOR = (
        "Administrators, who may change everything here",
        "Take the role from any who should not, with `gateway user set NAME --no-admin`.",
    )
    BALANCE = ("Balances that were too large", "Make each account unlimited: `gateway user set NAME --unlimited`.")
    REFERRAL = (
        "Referral credit, which was outside the balance",
        "To pay it out, use `gateway credit add NAME DOLLARS`.",
    )
    KEY_LIMIT = (
        "Limits that were not carried as they were",
        "Change any with `gateway key set` or `gateway user set`.",
    )
    GROUP = ("Groups that differ here", "Check each with `gateway group list`, and change it with `gateway group set`.")
    PLAN = (
        "Plans and subscriptions that differ here",
        "Check them with `gateway plan list` and `gateway plan holders`.",
    )
    CHANGED = (
        "Changed at the old site since an earlier import, and left as they are here",
        "Make each change here too, or import into an empty data folder.",
    )
    REDEEMED = (
        "Codes that were redeemed here, and have ended at the old site too",
        "If one was redeemed in both places, it paid twice. `gateway code list` shows who redeemed it here.",
    )
    SETTING = (
        "Other things that were not carried",
        "Set up here those that you need. The manual's Switching page says how.",
    )
    ENDED = ("Ended at the old site since an earlier import, and so ended here", "Nothing is needed.")
    DEAD = ("What did not work at the old site, and does not work here", "Nothing is needed.")


class Section(TypedDict):
    topic: str
    title: str
    remedy: str
    items: list[dict[str, str]]


class Report:
    def __init__(self) -> None:
        self.carried: Counter[str] = Counter()
        self.known: Counter[str] = Counter()  # that an earlier import carried
        self.updated: Counter[str] = Counter()  # of those, how many were brought up to date
        self.balance = 0  # that was added to the ledger
        self._notes: dict[Topic, dict[tuple[str, str], None]] = {topic: {} for topic in Topic}

    def note(self, topic: Topic, subject: str, detail: object) -> None:
        self._notes[topic][subject, str(detail)] = None

    def sections(self) -> Iterator[Section]:
        for topic, notes in self._notes.items():
            if notes:
                title, remedy = topic.value
                items = [{"subject": subject, "detail": detail} for subject, detail in notes]
                yield {"topic": topic.name.lower(), "title": title, "remedy": remedy, "items": items}
