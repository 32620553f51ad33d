"""The table that says whose fault an upstream's error is. The first rule that fits decides.

An error can quote the request, so words are weak evidence. Any words may put the fault on the request, which harms
nobody else. A rule that leads to a cooldown has codes, a status, or the words with which a message opens, and
`failures.py` applies the last two only if the client cannot have caused them.
"""

import re
from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    # The request's
    "bad_request",
    "stale_state",
    # Nobody's: another target may take the request
    "overflow",
    "too_large",
    "declined",
    # The key's
    "bad_key",
    "no_quota",
    "rate_limit",
    # The model's at that host
    "no_model",
    # The host's
    "server",
]
WEB_PAGE, NAMES_FIELD = "<web page>", "<names a field>"  # codes for the shape of an error


@dataclass(frozen=True)
class Rule:
    """Fits an error that meets each of the conditions that are given."""

    kind: Kind
    statuses: tuple[int, ...] = ()
    codes: frozenset[str] = frozenset()  # the error's code, type or reason, in lower case
    words: re.Pattern[str] | None = None
    vendor: str | None = None
    quotes_link: bool = False  # the message holds a link from the request
    one_model: bool = False  # the key may still serve other models
    may_be_provoked: bool = False  # a request can draw this from a healthy key, as by naming a second model


def _codes(*lines: str) -> frozenset[str]:
    return frozenset(" ".join(lines).split())


def _says(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


def _opens(*patterns: str) -> re.Pattern[str]:
    return _says(rf"\A(?:{'|'.join(patterns)})")


_REFUSED = (400, 415, 422)
_OVERFLOW = _says(
    "context_length_exceeded|too_many_prompt_tokens|exceed_context_size|model_context_window_exceeded",
    "(prompt|input) (is )?too long|maximum (context|prompt) length|context (size|length|window) (has been )?exceed",
    "exceed(s|ed)? (the )?(model's )?(maximum |available )?(context|model token limit)|prompt exceeds max length",
    r"input token count.{0,40}exceeds|range of input length|reduce the length of the (messages|input|prompt)",
    "longer than the (model's context|maximum model) length|exceeded max_(seq_len|prompt_tokens)",
    "max_new_tokens.{0,3} must be <=|too many (input )?tokens|larger than the model's context",
    "input (length|tokens?).{0,30}exceed|more than.{0,20}max_seq_len|total length of all messages is too long",
    "number of (prompt |input )?tokens.{0,60}(exceed|greater than)|too large for model with|超过最大长度|超长",
)
_STALE_STATE = _says(
    "invalid_encrypted_content|encrypted.content.{0,80}(verif|decrypt|invalid)|decrypt.{0,40}encrypted.content",
    "signature.{0,40}thinking|thinking.{0,40}signature|bound to a different conversation",
    "thinking.{0,80}cannot be modified|(invalid|corrupt\\w*).{0,20}(thought.signature|redacted_thinking)",
    "thought.signature.{0,20}(not valid|invalid)|of type 'reasoning' was provided without",
)
_ABOUT_A_FIELD = _says(
    "(unknown|unrecognized|unexpected|unsupported) (name|field|key|param|request arg|value)|extra inputs",
    r"input (should|tag)|invalid (value|type|schema|json)|\A[\w-]+(\[\d+\]|\.(?!\w+error)\w+)\S*:|is not one of",
)
_ABOUT_CONTENT = _says(
    r"(?<![\w-])(moderation|safety)|flagged|content.(policy|filter)|usage guidelines|access.programs?",
    r"(while|to|not) (download|fetch)|(access|find) the file|(?<![\w-])(file|item|image|tool) .{1,200} not found",
    "no endpoints found that|no allowed providers|support (image|audio|video|file|tool)",
    r"(?<![\w-])voices?(?![a-z-])",
)
_NO_CREDIT = _opens(
    "your credit balance is too low|you have reached your specified (workspace )?api usage limits",
    r"your (newly created )?team ([\w-]+ )?(has (either )?used all available credits|doesn't have any credits)",
    "you have (run out of|depleted your [a-z ]{0,30})credits|your prepayment credits are depleted",
    "(sorry, )?(your )?account balance is insufficient|insufficient (account )?(balance|credits?|funds|quota)",
    "(您的)?(账户|用户)?(余额|额度)不足",
)
_KEY_REFUSED = _opens(
    "(incorrect|invalid) (x-)?api[ -]?key|api key (is )?(not valid|invalid|expired)|please check the api-key",
    "(this|your) organization has been (disabled|restricted)|your api key was reported as leaked",
    "the security token included in the request is (invalid|expired)|user location is not supported",
    "authentication failed: please make sure your api key|invalid api key format|bearer token has expired",
)
# A named group is a model's name, which must be the target's: the client may have named a second one.
_NO_SUCH_MODEL = _opens(
    r"(?:the )?model (?:['`]?(?P<absent>[\w./:@-]+)['`]? )?(?:does )?not exist|invalid model\b",
    r"(?P<invalid>[\w./:@-]+) is not a valid model",
    r"the provided model identifier is invalid|invocation of model id [\w./:@-]+ with on-demand throughput",
)

RULES = (
    # The status of a link that the vendor opened for the client, which some pass on as their own
    Rule("bad_request", (401, 402, 429), words=_says(r"\b(download|fetch|retriev|to load|mcp\b)"), quotes_link=True),
    # One request is more than the key may spend in a minute, or than its balance affords. Smaller ones still work.
    Rule("too_large", (413, 429), words=_says("request too large")),
    Rule("declined", (402,), words=_says("fewer max_tokens|can only afford|prompt tokens limit exceeded")),
    # Alibaba gives its throttle the code that OpenAI gives an empty account.
    Rule("no_quota", (429,), words=_opens("free allocated quota exceeded"), one_model=True),
    Rule("rate_limit", (429,), _codes("insufficient_quota"), vendor="alibaba"),
    Rule("rate_limit", (429,), words=_says("error-code#token-limit|allocated quota exceeded")),
    # Codes that mean the same at every host
    Rule(
        "no_quota",
        codes=_codes(
            "insufficient_quota insufficient_user_quota insufficient_balance insufficient_balance_error",
            "insufficient_credits insufficient_funds credit_balance_exhausted billing_error billing_not_active",
            "billing_hard_limit_reached billing_disabled organization_spend_limit_exceeded usage_limit_exceeded",
            "project_spend_limit_exceeded organization_usage_limit_exceeded enforced_spend_limit_reached",
            "exceeded_current_quota_error blocked_api_access arrearage accountoverdueerror",
            "pre_consume_token_quota_failed base_resp:1008 base_resp:2056",
        ),
    ),
    Rule("no_quota", codes=_codes("allocationquota.freetieronly"), one_model=True),
    Rule(
        "bad_key",
        codes=_codes(
            "invalid_api_key api_key_invalid api_key_expired authentication_error invalid_authentication_error",
            "account_deactivated organization_deactivated organization_restricted access_terminated",
            "consumer_suspended service_disabled api_key_service_blocked api_key_ip_address_blocked",
            "unsupported_country_region_territory unrecognizedclientexception expiredtokenexception",
            "invalidsignatureexception incompletesignatureexception base_resp:1004 base_resp:2049",
        ),
    ),
    Rule(
        "no_model",
        codes=_codes("model_not_found model_decommissioned model_not_available invalid_model deploymentnotfound"),
        may_be_provoked=True,
    ),
    Rule("rate_limit", codes=_codes("base_resp:1002 base_resp:1039 servicequotaexceededexception")),
    # Zhipu's numbers. With these statuses no other host is known to use them, and its resellers pass them on.
    Rule("no_quota", (429,), _codes("1113 1304 1308 1309 1310")),
    Rule("bad_key", (429,), _codes("1110 1111 1112 1121")),
    Rule("no_model", (400, 429), _codes("1211 1311")),
    Rule("overflow", (400,), _codes("1261")),
    # Inside a 200 they come with no status.
    Rule("no_quota", codes=_codes("1113 1304 1308 1309 1310"), vendor="zai"),
    Rule("bad_key", codes=_codes("1000 1001 1002 1003 1004 1110 1111 1112 1121"), vendor="zai"),
    Rule("no_model", codes=_codes("1211 1311"), vendor="zai"),
    Rule("rate_limit", codes=_codes("1302 1303 1305"), vendor="zai"),
    Rule("bad_request", codes=_codes("1210 1213 1214 1215 1301"), vendor="zai"),
    # Statuses that no request can draw from a healthy key
    Rule("no_quota", (402,)),
    Rule("no_quota", (429,), words=_NO_CREDIT),
    Rule("no_quota", (429,), words=_says("insufficient[_ ](balance|credits?|funds)|balance is insufficient|余额不足")),
    Rule("rate_limit", (429,)),
    Rule("bad_key", (401,)),
    # The request's own faults
    Rule("overflow", codes=_codes("context_length_exceeded too_many_prompt_tokens exceed_context_size_error")),
    Rule("overflow", words=_OVERFLOW),
    Rule("too_large", (413,)),
    Rule("stale_state", _REFUSED, _codes("invalid_encrypted_content")),
    Rule("stale_state", _REFUSED, words=_STALE_STATE),
    Rule("bad_request", (*_REFUSED, 403, 404), frozenset({NAMES_FIELD})),
    Rule("bad_request", (*_REFUSED, 403, 404), words=_ABOUT_A_FIELD),
    Rule("bad_request", (403, 404), words=_ABOUT_CONTENT),
    Rule("bad_request", (403, 404), _codes("content_filter content_policy_violation cyber_policy bio_policy")),
    # OpenRouter has no host for this request. The client's own routing preferences can cause that.
    Rule("declined", (404,), words=_says("no endpoints (found|available)")),
    # Vendors that have no code for the operator's trouble
    Rule("no_quota", words=_NO_CREDIT),
    Rule("bad_key", words=_KEY_REFUSED),
    Rule("no_model", words=_NO_SUCH_MODEL),
    Rule("bad_key", (400,), _codes("failed_precondition"), _says("location is not supported|free tier is not avail")),
    Rule("declined", (400,), _codes("failed_precondition")),
    # A firewall in front of the host, which may object to the prompt as well as to our address
    Rule("server", (403,), frozenset({WEB_PAGE})),
    Rule("bad_key", (403,), one_model=True, may_be_provoked=True),
    Rule("no_model", (404,), may_be_provoked=True),
    Rule("bad_request", _REFUSED),
    Rule("server"),
)

# The status that a code stands for, in an error that arrives inside a 200 reply and states none.
STATUS_OF_CODE = (
    (_says("rate.?limit|slow_down|resource_exhausted|throttl|insufficient_quota"), 429),
    (_says("overloaded"), 529),
    (_says("request_too_large"), 413),
    (_says(r"invalid.(request|prompt|argument|param)|bad_?request|validation|failed_precondition"), 400),
    (_says(r"image|policy|content_filter|data_inspection|data_residency|base_resp:(2013|102[67])"), 400),
    (_says("not_found"), 404),
    (_says("server_?error|api_error|internal|unavailable|timeout|deadline"), 500),
)
