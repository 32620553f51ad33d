"""Converts a thinking setting (on or off, effort, token budget) to the form and range that a model accepts."""

from msgspec.structs import replace

from gateway.protocol.codec import Codec
from gateway.protocol.fields import EFFORTS
from gateway.protocol.profiles import Profile
from gateway.protocol.types import Thinking

BUDGETS = {"minimal": 1024, "low": 1024, "medium": 4096, "high": 8192, "xhigh": 16384, "max": 32768}
ANSWER_ROOM = 1024
_BUDGET_FORMS = ("budget", "enable_thinking", "openrouter")
_HOST_SWITCHES = ("switch", "enable_thinking", "openrouter")  # a host takes these for any of its models
_EFFORT_FORMS = ("effort", "level", "adaptive", "openrouter")


def is_active(thinking: Thinking, profile: Profile) -> bool:
    """Whether the model will think, given this setting and its own default."""
    if profile.thinking == ():
        return False
    return profile.thinks == "always" or (profile.thinks == "by_default" if thinking.on is None else thinking.on)


def is_accepted(thinking: Thinking, profile: Profile) -> bool:
    """Whether a setting in the upstream's own format can go as the client wrote it."""
    known_effort = thinking.effort in EFFORTS and profile.efforts is not None
    return (
        (profile.thinking is None or set(thinking.forms) <= set(profile.thinking))
        and not {"budget", "level"} <= set(thinking.forms)
        and not (known_effort and thinking.effort not in (profile.efforts or ()))
        and not (thinking.on is False and (profile.thinks == "always" or profile.thinking_off != "disabled"))
        and (thinking.budget is None or thinking.budget == _in_range(thinking.budget, profile))
    )


def translate(thinking: Thinking, profile: Profile, codec: Codec) -> Thinking:
    """Return the setting as this model takes it: the wire fields to write, in `forms`, and their values."""
    forms = codec.default_thinking if profile.thinking is None else profile.thinking
    efforts = profile.efforts or codec.efforts
    if not forms or thinking == Thinking():
        return Thinking()
    if thinking.on is False:
        if profile.thinks != "always":
            # A model that thinks only on request needs no switch, and an unknown one might refuse it.
            needed = profile.thinks == "by_default" or (thinking.effort == "none" and "none" in efforts)
            needed |= forms[0] in _HOST_SWITCHES
            effort = "none" if "none" in efforts else None if forms != ("effort",) else efforts[0]
            return Thinking(on=False, effort=effort, forms=forms if needed else ())
        thinking = Thinking(True, "minimal", profile.min_budget if forms[0] == "budget" else None, visible=False)
    if thinking.on is None and thinking.effort is None:
        return Thinking(visible=thinking.visible, forms=forms if is_active(thinking, profile) else ())
    if thinking.on is None and codec.needs_limit_for(profile) and profile.thinks == "on_request":
        # On Anthropic, effort has a meaning without thinking, and does not turn it on.
        effort = _nearest(thinking.effort or "", efforts) if "effort" in forms else None
        return Thinking(effort=effort, forms=("effort",) if effort else ())

    by_budget = forms[0] == "budget" or (thinking.budget is not None and any(f in _BUDGET_FORMS for f in forms))
    if by_budget and thinking.budget is None and thinking.effort is None and "level" in codec.default_thinking:
        return Thinking(on=True, visible=thinking.visible, forms=("budget",))  # Gemini's automatic budget
    if by_budget:
        budget = _in_range(thinking.budget or BUDGETS.get(thinking.effort or "medium", BUDGETS["high"]), profile)
        keeps_effort = "budget" in forms and "effort" in forms and thinking.effort and profile.thinking
        effort = _nearest(thinking.effort or "", efforts) if keeps_effort else None
        kept = tuple(form for form in forms if form in _BUDGET_FORMS or (effort and form == "effort"))
        return Thinking(True, effort, budget, thinking.visible, kept)
    effort = thinking.effort or _effort_of(thinking.budget)
    if effort is None and profile.thinks == "on_request" and forms == ("effort",):
        effort = "medium"
    effort = _nearest(effort, efforts) if effort and any(form in _EFFORT_FORMS for form in forms) else None
    return Thinking(True, effort, None, thinking.visible, tuple(form for form in forms if form != "budget"))


def within_limit(thinking: Thinking, limit: int, profile: Profile, *, limit_is_ours: bool) -> Thinking | None:
    """Lower the thinking budget to leave room for an answer within the output limit. None means that no budget fits.

    The budget falls in powers of two, so that a shrinking balance does not invalidate the prompt cache on every turn.
    """
    budget = thinking.budget
    ceiling = limit - ANSWER_ROOM if limit_is_ours else limit - 1
    if budget is None or budget <= ceiling:
        return thinking
    room = max(limit - ANSWER_ROOM, limit // 2, 1)
    budget = max(1 << (room.bit_length() - 1), profile.min_budget)
    return replace(thinking, budget=budget) if budget <= ceiling else None


def _in_range(budget: int, profile: Profile) -> int:
    return min(max(budget, profile.min_budget), profile.max_budget or budget + profile.min_budget)


def _effort_of(budget: int | None) -> str | None:
    return None if budget is None else "low" if budget < 4096 else "medium" if budget < 8192 else "high"


def _nearest(effort: str, accepted: tuple[str, ...]) -> str | None:
    """The accepted effort nearest to the one asked for. Ties go to the higher, and the result is never "none"."""
    rank = EFFORTS.index(effort if effort in EFFORTS else "medium")
    levels = [level for level in accepted if level != "none"]
    return min(levels, key=lambda level: abs(EFFORTS.index(level) - rank - 0.1), default=None)
