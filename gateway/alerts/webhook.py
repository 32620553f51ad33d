"""The operator's webhook. Its URL is a secret: it is stored encrypted, and only its host is ever shown."""

from typing import Any
from urllib.parse import parse_qs, urlsplit

import msgspec
from msgspec import Struct

from gateway import store
from gateway.base import outbound
from gateway.base.messages import Message
from gateway.billing import money
from gateway.protocol import wire
from gateway.store import options, vault

OPTION = "alerts"
FORMATS = ("auto", "json", "slack", "discord", "telegram", "feishu", "dingtalk", "wecom", "text")
MAX_TEXT_BYTES = 1600  # Discord and WeCom take about 2,000
_BY_DOMAIN = {  # each with its subdomains, such as ptb.discord.com
    "hooks.slack.com": "slack",
    "hooks.slack-gov.com": "slack",
    "discord.com": "discord",
    "discordapp.com": "discord",
    "api.telegram.org": "telegram",
    "open.feishu.cn": "feishu",
    "open.larksuite.com": "feishu",
    "oapi.dingtalk.com": "dingtalk",
    "qyapi.weixin.qq.com": "wecom",
    "ntfy.sh": "text",
}
# Customers choose their names, which must not be able to page a whole channel or hide a link.
_INERT = str.maketrans("<>[]@\r\n", "‹›［］＠  ")
_PURPOSE = "alert settings"


class Webhook(Struct, frozen=True):
    url: str = ""
    format: str = "auto"
    low_balance: int = money.NANO

    def __repr__(self) -> str:
        return f"Webhook({self.host})"

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def chosen_format(self) -> str:
        if self.format != "auto":
            return self.format
        host = "." + self.host.rstrip(".")
        found = next((name for domain, name in _BY_DOMAIN.items() if host.endswith(f".{domain}")), "json")
        takes_slacks = found == "discord" and urlsplit(self.url).path.rstrip("/").endswith("/slack")
        return "slack" if takes_slacks else found

    @property
    def chat_id(self) -> str:
        return parse_qs(urlsplit(self.url).query).get("chat_id", [""])[0]


def get() -> Webhook | None:
    stored = options.get(OPTION)
    return msgspec.json.decode(vault.decrypt(stored, _PURPOSE), type=Webhook) if stored else None


def put(hook: Webhook) -> None:
    options.put(OPTION, vault.encrypt(msgspec.json.encode(hook), _PURPOSE))


def deliver(hook: Webhook, alerts: list[dict[str, Any]]) -> None:
    """Post alerts as one message. Raises UnreachableError unless the webhook accepts it."""
    origin = store.settings().public_url
    text = "\n".join([f"LLM gateway at {origin}", *(alert["message"].translate(_INERT) for alert in alerts)])
    format = hook.chosen_format
    bodies = {
        "json": {"text": text, "gateway": origin, "alerts": alerts},
        "slack": {"text": text},
        "discord": {"content": text, "allowed_mentions": {"parse": []}},
        "telegram": {"chat_id": hook.chat_id, "text": text},
        "feishu": {"msg_type": "text", "content": {"text": text}},
        "dingtalk": {"msgtype": "text", "text": {"content": text}},
        "wecom": {"msgtype": "text", "text": {"content": text}},
    }
    if format == "text":
        body, media_type = text.encode(), "text/plain; charset=utf-8"
    else:
        body, media_type = wire.dumps(bodies[format]), "application/json"
    reply = outbound.call("POST", hook.url, data=body, headers={"Content-Type": media_type})
    if format in ("feishu", "dingtalk", "wecom"):  # they refuse with status 200
        said = wire.to_object(reply.decode(errors="replace")) or {}
        if isinstance(code := said.get("errcode") or said.get("code"), int) and code:
            raise outbound.UnreachableError(
                Message("it answered with error code {number}", code="webhook.error_code", number=code)
            )
