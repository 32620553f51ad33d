"""Setting, testing and removing the webhook that alerts go to."""

import secrets
import time

from msgspec import UNSET, Struct, UnsetType

from gateway import store
from gateway.alerts import dispatcher, webhook
from gateway.alerts.webhook import Webhook
from gateway.base import inputs, outbound, parsing
from gateway.base.errors import InputError, NotFoundError
from gateway.base.messages import Message, term
from gateway.billing import money
from gateway.services import actors
from gateway.services.actors import Actor

PARSERS: parsing.Parsers = {"low_balance": lambda text: money.parse(text, term("low balance"))}
_NOT_SET = Message("No webhook is set.", code="no_webhook", hint="`gateway alert set URL` sets one.")


class WebhookChange(Struct, frozen=True, kw_only=True):
    url: str | UnsetType = UNSET
    low_balance: int | UnsetType = UNSET  # 0 for no such alerts
    format: str | UnsetType = UNSET

    def __repr__(self) -> str:
        return "WebhookChange"  # the URL is a secret


def configure(actor: Actor, change: WebhookChange) -> None:
    def job() -> None:
        before = webhook.get() or Webhook()
        after = Webhook(
            before.url if change.url is UNSET else _checked_url(change.url),
            before.format if change.format is UNSET else inputs.choice(change.format, webhook.FORMATS, term("format")),
            before.low_balance if change.low_balance is UNSET else change.low_balance,
        )
        if not after.url:
            raise InputError("Give the webhook's URL.", code="webhook_needs_url")
        if after.chosen_format == "telegram" and not after.chat_id:
            raise InputError(
                "Telegram's URL is https://api.telegram.org/botTOKEN/sendMessage?chat_id=ID.", code="bad_telegram_url"
            )
        webhook.put(after)
        dispatcher.enable()
        if after.url != before.url:
            dispatcher.forget_deliveries()
        actors.record(actor, "alert set", "", actors.differences(_settings(before), _settings(after)))

    store.write(job)


def remove(actor: Actor) -> None:
    """Delete the webhook, and any alert that is waiting."""

    def job() -> None:
        if not dispatcher.disable():
            raise NotFoundError(_NOT_SET)
        actors.record(actor, "alert remove")

    store.write(job)


def send_test(actor: Actor) -> None:
    """Send a message now. It cannot be taken back, so the audit entry is written first."""
    if not (hook := webhook.get()):
        raise NotFoundError(_NOT_SET)
    actors.record(actor, "alert test")
    alert = dispatcher.Alert(
        secrets.token_hex(8), "test", "", "This is a test. Alerts will arrive here.", time.time(), 0
    )
    try:
        webhook.deliver(hook, [alert.shown()])
    except outbound.UnreachableError as error:
        dispatcher.note_test(error.message)
        raise InputError(
            "The webhook at {host} did not take the alert: {why}.",
            code="webhook_failed",
            host=hook.host,
            why=error.message,
        ) from None
    dispatcher.note_test(None)


def _checked_url(typed: str) -> str:
    """A webhook's URL. Unlike a base URL it is used whole, so a slash at its end stays."""
    typed = typed.strip().strip("'\"")
    inputs.url(typed, term("webhook URL"))
    return typed


def _settings(hook: Webhook) -> dict[str, object]:
    return {"url": hook.url, "format": hook.format, "low_balance": money.show(hook.low_balance)}
