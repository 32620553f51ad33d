"""Translated labels for the names that the database and the reports use."""

from flask_babel import gettext
from flask_babel import lazy_gettext as _

from gateway.billing.pricing import units

_WORDS = {
    # What is charged for
    "input": _("Input"),
    "cache_read": _("Cache read"),
    "cache_write": _("Cache write"),
    "cache_write_long": _("Cache write, 1 h"),
    "output": _("Output"),
    "search": _("Web search"),
    "searches": _("Web search"),
    "input_audio": _("Audio input"),
    "input_image": _("Image input"),
    "output_audio": _("Audio output"),
    "output_image": _("Image output"),
    "reasoning": _("Reasoning"),
    "character": _("Characters"),
    "request": _("Request fee"),
    "image": _("Image"),
    "minute": _("Audio length"),
    "tool": _("Tool call"),
    "surcharge": _("Surcharge"),
    # How a request ended
    "ok": _("OK"),
    "failed": _("Failed"),
    "refused": _("Refused"),
    "cancelled": _("Cancelled"),
    "estimated": _("Estimated"),
    # Keys, models and users
    "enabled": _("Enabled"),
    "disabled": _("Disabled"),
    "revoked": _("Revoked"),
    "no_credit": _("Out of credit"),
    "at_limit": _("At its limit"),
    "group_not_allowed": _("Group not allowed"),
    "account_disabled": _("Account disabled"),
    "account_expired": _("Account expired"),
    "account_no_credit": _("Account out of credit"),
    "account_at_limit": _("Account at its limit"),
    "ready": _("Ready"),
    "resting": _("Set aside"),
    "default": _("Default"),
    "unpriced": _("No price"),
    "unserved": _("Not served"),
    "no_key": _("No working key"),
    "unreachable": _("Failing"),
    "unpriced_fallback": _("A fallback has no price"),
    "degraded": _("A target is not working"),
    "priced_by_name": _("Priced by the catalog"),
    "switched_off": _("Switched off"),
    "shadowed": _("Shadowed"),
    "default_off": _("Default, but switched off"),
    "default_shadowed": _("Default, but shadowed by *"),
    "default_unusable": _("Default, but cannot serve"),
    "stale": _("Out of date"),
    "pinned": _("Pinned"),
    "admin": _("Administrator"),
    "unlimited": _("Unlimited"),
    "auto": _("Automatic"),
    "on": _("On"),
    "off": _("Off"),
    "chat": _("Chat"),
    "embedding": _("Embedding"),
    "rerank": _("Rerank"),
    "speech": _("Speech"),
    "transcription": _("Transcription"),
    "moderation": _("Moderation"),
    "exact": _("By name"),
    "prefix": _("By prefix"),
    # Why an attempt failed, or a key is set aside
    "bad_key": _("Upstream key refused"),
    "no_quota": _("Out of quota"),
    "rate_limit": _("Rate-limited"),
    "no_model": _("No such model"),
    "server": _("Upstream failure"),
    "bad_request": _("Request refused"),
    "overflow": _("Prompt too long"),
    "too_large": _("Request too large"),
    "declined": _("Declined by this provider"),
    "stale_state": _("Earlier reasoning refused"),
    # Limits
    "requests_per_minute": _("Requests a minute"),
    "tokens_per_minute": _("Tokens a minute"),
    "open_requests": _("Requests at once"),
    "daily_spend": _("Dollars a day"),
    "monthly_spend": _("Dollars a month"),
    "total_spend": _("Dollars in all"),
    "models": _("Allowed models"),
    "expires": _("Expires"),
    # Orders and their history
    "open": _("Awaiting payment"),
    "pending": _("Payment under way"),
    "paid": _("Paid"),
    "expired": _("Expired"),
    "refunded": _("Refunded"),
    "partly_refunded": _("Partly refunded"),
    "created": _("Created"),
    "already_paid": _("Payment confirmed again"),
    "notice": _("The processor sent a notice"),
    "notice_refused": _("A notice was refused"),
    "checked": _("The processor was asked"),
    "mismatch": _("The payment does not match the order"),
    "check_failed": _("The processor could not be asked"),
    "reversed": _("Credit taken back"),
    "restored": _("Credit restored"),
    "alipay": _("Alipay"),
    "wxpay": _("WeChat Pay"),
    "stripe": _("Card (Stripe)"),
    # Plans
    "on_sale": _("On sale"),
    "grant_only": _("Not on sale"),
    "waiting": _("Not started"),
    "running": _("Running"),
    "ended": _("Ended"),
    "plan": _("Plan"),
    "plan_refund": _("Refund of a plan"),
    # Codes and the ledger
    "unused": _("Unused"),
    "used": _("Used"),
    "invitation": _("Invitation"),
    "credit": _("Credit"),
    "debit": _("Debit"),
    "payment": _("Payment"),
    "reversal": _("Refund or dispute"),
    "refund": _("Refunded request"),
    "code": _("Redeemed code"),
    "usage": _("Usage"),
    "openai-compatible": _("Other apps"),
    # Names that are the same in every language
    "openai_chat": "Chat Completions",
    "openai_responses": "Responses",
    "anthropic_messages": "Messages",
    "google_gemini": "Gemini",
    "bedrock_converse": "Converse",
    "claude-code": "Claude Code",
    "codex": "Codex",
    "gemini-cli": "Gemini CLI",
    "opencode": "OpenCode",
    "cursor": "Cursor",
    "openai": "OpenAI SDK",
    "anthropic": "Anthropic SDK",
    "google-genai": "Google GenAI SDK",
    "ai-sdk": "AI SDK",
    "openai-agents": "OpenAI Agents SDK",
    "langchain": "LangChain",
    "pydantic-ai": "Pydantic AI",
    "sh": "bash, zsh",
    "powershell": "PowerShell",
    "epay": "EPay",
}


def word(name: str | None) -> str:
    return str(_WORDS.get(name or "", name or ""))


def unit_name(unit: str) -> str:
    """A unit's label, with a tool's type or an image's size and quality after it."""
    kind, _dot, detail = unit.partition(".")
    return f"{word(kind)} {detail}".strip()


def unit_price(unit: str, price: str) -> str:
    """A formatted price with what it pays for, unless that is the usual million."""
    if unit == "minute":
        return gettext("%(price)s a minute", price=price)
    return gettext("%(price)s each", price=price) if units.per(unit) == 1 else price


def labelled(names: tuple[str, ...]) -> list[tuple[str, str]]:
    return [(name, word(name)) for name in names]
