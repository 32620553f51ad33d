"""Adjusts a request's settings to what one model accepts. Both translations and passthroughs take this step."""

from msgspec.structs import replace

from gateway.protocol import media_output, paid_features, structured_output, usage
from gateway.protocol import thinking as thinking_rules
from gateway.protocol.codec import Codec, Dropped
from gateway.protocol.destination import Destination
from gateway.protocol.errors import invalid
from gateway.protocol.profiles import Profile
from gateway.protocol.types import Call, Drawing, Reasoning, Request, Result, Thinking, WebSearch
from gateway.protocol.wire import present

DEFAULT_LIMIT = 8192
_LEAST_ROOM = 1024  # with less left, the vendor's own refusal tells the client to shorten its prompt
_MAX_OWN_STOPS, _MAX_STOP_LENGTH = 64, 256  # bounds on the stop strings that the gateway looks for itself
_OFF, _NO_SHAPE = Thinking(on=False), Drawing()


def wanted_limit(request: Request, profile: Profile, codec: Codec) -> int:
    """The most output tokens that the request may produce, before any reduction for lack of credit."""
    if request.limit is not None:
        return max(min(request.limit, profile.output_limit or request.limit), codec.min_limit)
    if profile.output_limit:
        return profile.output_limit
    budget = (
        thinking_rules.translate(request.thinking, profile, codec).budget if codec.needs_limit_for(profile) else None
    )
    return max(DEFAULT_LIMIT, (budget or 0) + DEFAULT_LIMIT // 2)


def fit_request(request: Request, to: Destination, codec: Codec, dropped: Dropped, *, passthrough: bool) -> Request:
    """Fit the output limit, vendor-run tools, thinking, output format, stop strings and sampling to the destination.

    What is left out is named in `dropped`. What cannot be left out is a 400.
    """
    profile = to.profile
    limit = None
    if to.credit_limit is not None:
        limit = max(to.credit_limit, codec.min_limit)
    elif request.limit is not None or codec.needs_limit_for(profile):
        limit = wanted_limit(request, profile, codec)
    if limit and request.limit is None and profile.context_window:
        limit = min(limit, _room_left(request, profile.context_window))
    request = media_output.with_image_output(request, to)
    if request.drawing != _NO_SHAPE and not (passthrough or profile.image_output or "image" in request.modalities):
        request, dropped["image shape"] = replace(request, drawing=_NO_SHAPE), None
    request = _fit_hosted_tools(request, to, dropped, passthrough)
    thinking = _fit_thinking(request, limit, to, codec, dropped, passthrough)
    if request.output:
        is_free = profile.forced_tools == "always" and thinking.budget is None
        may_force = is_free or not (profile.forced_tools == "never" or thinking_rules.is_active(thinking, profile))
        request = structured_output.fit(request, profile, dropped, may_force=may_force)
    if request.stop:
        request = _fit_stops(request, profile, codec, dropped, passthrough)
    sampling = request.sampling
    # Every model takes its default temperature, so a passthrough has no reason to touch that.
    if sampling and not (passthrough and sampling == {"temperature": 1}):
        carried = tuple(sampling) if passthrough else (*codec.sampling, *(["top_k"] if profile.top_k else []))
        sampling = _fit_sampling(sampling, carried, thinking_rules.is_active(thinking, profile), profile, dropped)
    if not (passthrough or profile.openai_hints):
        dropped.update(dict.fromkeys(present(verbosity=request.verbosity, prompt_cache_key=request.cache_key)))
        request = replace(request, verbosity=None, cache_key=None)
    return replace(request, limit=limit, thinking=thinking, sampling=sampling)


def _room_left(request: Request, window: int) -> int:
    """The output tokens that fit beside the prompt, with a margin because its size is an estimate."""
    prompt = usage.estimate_prompt(request).prompt
    return max(window - prompt - prompt // 4, (window - prompt) // 2, _LEAST_ROOM)


def _fit_stops(request: Request, profile: Profile, codec: Codec, dropped: Dropped, passthrough: bool) -> Request:
    """Send the stop strings that the upstream takes, and keep the others for the gateway to look for in the reply."""
    most = codec.max_stops if profile.max_stops is None and not passthrough else profile.max_stops
    sent = tuple(text for text in request.stop if codec.blank_stops or text.strip())[:most]
    others = [text for text in set(request.stop) - set(sent) if text]
    own = sorted(text for text in others if len(text) <= _MAX_STOP_LENGTH and request.choices == 1)[:_MAX_OWN_STOPS]
    if own:
        dropped["stop (applied by the gateway)"] = None
    if len(own) < len(others):
        dropped["stop"] = None
    return replace(request, stop=sent, own_stops=tuple(own))


def _fit_hosted_tools(request: Request, to: Destination, dropped: Dropped, passthrough: bool) -> Request:
    """Drop the vendor-run tools that this model cannot run, since Codex offers one on every request.

    The request is refused instead if such a tool is forced, or if no other tool remains.
    """
    search, choice = request.search, request.tool_choice
    able = to.profile.search == "always" or (to.profile.search == "alone" and not request.tools)
    lost = [] if passthrough else list(request.hosted)
    why = f"{to.shown_model} cannot run this vendor tool"
    # A passthrough keeps its search tool even if the profile knows of no search, since the client may know better.
    # Searches must still have a price.
    if search and not (to.may_search and (able or (passthrough and to.profile.search == "never"))):
        lost, search = [*lost, "web_search"], None
    elif search and not (search.live or passthrough or to.always_search):
        # Codex's default. Other vendors have no cached index, and the client has not allowed the live web.
        lost, search = [*lost, "web_search"], None
        why = f"{to.shown_model} searches only the live web, which external_web_access forbids"
    if lost:
        forced = choice and choice.mode == "hosted" and (not choice.names or choice.names[0] in lost)
        # A passthrough has tools that the neutral form lacks, so `paid_features.screen` judges what remains of them.
        if not passthrough and (forced or not (request.tools or search)):
            if request.search and able and not to.may_search:
                raise paid_features.unpriced("web_search", ("search",), "tools")
            raise invalid("tools", f"{', '.join(lost)[:200]}: {why}")
        dropped.update((f"tools.{name}", None) for name in lost)
    if (
        choice
        and choice.mode == "hosted"
        and not passthrough
        and (not search or choice.names not in ((), ("web_search",)))
    ):
        raise invalid("tool_choice", "it forces a vendor tool that the request does not declare")
    if search is None and to.always_search and able and to.may_search:
        search = WebSearch()
    return request if search is request.search else replace(request, search=search)


def _fit_thinking(
    request: Request, limit: int | None, to: Destination, codec: Codec, dropped: Dropped, passthrough: bool
) -> Thinking:
    profile, asked = to.profile, request.thinking
    as_written = passthrough and thinking_rules.is_accepted(asked, profile)
    thinking = asked if as_written else thinking_rules.translate(asked, profile, codec)
    # Only Anthropic requires the budget to fit in the output limit, and restricts tools and prefill beside it.
    strict_budget = codec.needs_limit_for(profile) and thinking.budget is not None
    fitted: Thinking | None = thinking
    if limit and (strict_budget or to.credit_limit is not None):
        fitted = thinking_rules.within_limit(thinking, limit, profile, limit_is_ours=limit != request.limit)

    active = thinking_rules.is_active(thinking, profile)
    if _tools_forbid_thinking(request, to, active, strict_budget, passthrough):
        fitted = None
    if not (request.stream or profile.thinks_unstreamed):
        fitted = None
    if strict_budget and not passthrough and not _turn_can_think(request):
        fitted = None
    if (fitted is None and (active or strict_budget)) or (asked.on and not (fitted and fitted.on)):
        dropped["thinking"] = None
    elif asked != thinking and _lacks_control(asked, profile, passthrough):
        dropped["enable_thinking" if "enable_thinking" in asked.forms else "thinking"] = None
    return thinking_rules.translate(_OFF, profile, codec) if fitted is None else fitted


def _lacks_control(asked: Thinking, profile: Profile, passthrough: bool) -> bool:
    """Whether the client has set a switch or an effort that the model does not have."""
    has_switch = "enable_thinking" in asked.forms
    if profile.thinks == "always":
        return has_switch or (profile.thinking == () and (asked.on is False or asked.effort is not None))
    return profile.thinking == () and has_switch and passthrough


def _tools_forbid_thinking(
    request: Request, to: Destination, active: bool, strict_budget: bool, passthrough: bool
) -> bool:
    """Whether thinking must be turned off to honour the request's tools. If it cannot be, a 400 may be raised."""
    profile = to.profile
    if request.tools and active and profile.tools == "unless_thinking":
        if profile.thinks == "always":
            raise invalid(
                "tools", f"{to.shown_model} takes tools only if the operator sets its format to openai_responses"
            )
        return True
    choice = request.tool_choice
    if choice is None or choice.mode not in ("required", "hosted") or (choice.mode == "required" and not request.tools):
        return False
    conflict = active and (strict_budget or profile.forced_tools == "unless_thinking")
    if profile.forced_tools == "never" or (conflict and profile.thinks == "always"):
        if passthrough or not request.tools:
            return False
        raise invalid("tool_choice", f"{to.shown_model} cannot be forced to call a tool; use automatic choice")
    return conflict


def _turn_can_think(request: Request) -> bool:
    """Whether Anthropic would accept a thinking budget on this turn.

    It refuses one with a prefill, or in an open tool loop that does not begin with its own thinking.
    """
    messages = request.messages
    if messages[-1].role == "assistant":
        return False
    opening = None
    for message in reversed(messages):
        if message.role == "assistant" and any(isinstance(part, Call) for part in message.parts):
            opening = message
        elif message.role != "system" and not isinstance(message.parts[0], Result):
            break
    return opening is None or any(isinstance(part, Reasoning) and part.seal for part in opening.parts)


def _fit_sampling(
    asked: dict[str, float], carried: tuple[str, ...], thinking: bool, profile: Profile, dropped: Dropped
) -> dict[str, float]:
    refused = set(asked).difference(carried)
    if profile.sampling == "never" or (profile.sampling == "unless_thinking" and thinking):
        refused |= set(asked) - {"seed"}
    if not profile.penalties:
        refused |= {"frequency_penalty", "presence_penalty"}
    if profile.top_k is False or asked.get("top_k", 1) < 1:  # below 1, it is some hosts' way to say "no limit"
        refused.add("top_k")
    if not profile.temperature_with_top_p and "temperature" in asked:
        refused.add("top_p")
    dropped.update((name, None) for name in asked if name in refused)
    kept = {name: value for name, value in asked.items() if name not in refused}
    if kept.get("temperature", 0) > profile.max_temperature:
        kept["temperature"] = profile.max_temperature
    return kept
