"""Where each type of channel leads, and in which wire format."""

from typing import NamedTuple

from gateway.protocol.types import ANTHROPIC, CHAT, GEMINI

AZURE, CUSTOM, BEDROCK, VERTEX = "azure", "custom", "bedrock", "vertex"


class Vendor(NamedTuple):
    new_api: tuple[int, ...]  # its types of channel in each program
    one_api: tuple[int, ...]
    host: str = ""  # for a channel with no base URL
    path: str = "/v1"  # that the old program adds to the base URL
    format: str = CHAT
    preset: str | None = None  # none for a type that relays use too, since they need not have the vendor's quirks
    way: str = ""  # for those that are not reached by a URL and a key alone
    has_responses: bool = False  # new-api passes OpenAI's Responses on to it


_VENDORS = (
    Vendor((1,), (1,), "https://api.openai.com", has_responses=True),
    Vendor((3,), (3,), way=AZURE, has_responses=True),
    Vendor((4,), (30,), "http://localhost:11434", preset="ollama"),
    Vendor((8,), (), way=CUSTOM),
    Vendor((), (8,)),
    Vendor((14,), (14,), "https://api.anthropic.com", format=ANTHROPIC),
    Vendor((17,), (17, 49), "https://dashscope.aliyuncs.com", "/compatible-mode/v1", preset="alibaba-cn"),
    Vendor((20,), (20,), "https://openrouter.ai/api", preset="openrouter"),
    Vendor((24,), (24,), "https://generativelanguage.googleapis.com", "/v1beta", GEMINI),
    Vendor((25,), (25,), "https://api.moonshot.cn", preset="moonshot-cn"),
    Vendor((26,), (16,), "https://open.bigmodel.cn", "/api/paas/v4", preset="zhipu"),
    Vendor((33,), (33,), way=BEDROCK),
    Vendor((40,), (44,), "https://api.siliconflow.cn", preset="siliconflow"),
    Vendor((41,), (42,), way=VERTEX),
    Vendor((42,), (28,), "https://api.mistral.ai", preset="mistral"),
    Vendor((43,), (36,), "https://api.deepseek.com", preset="deepseek"),
    Vendor((45,), (40,), "https://ark.cn-beijing.volces.com", "/api/v3"),
    Vendor((48,), (45,), "https://api.x.ai", preset="xai"),
    Vendor((59, 60), (), has_responses=True),
    Vendor((), (29,), "https://api.groq.com/openai", preset="groq"),
    Vendor((), (50,), path="/chat/completions"),
)
# Words that new-api takes in place of a base URL.
NAMED_URLS = {
    "glm-coding-plan": "https://open.bigmodel.cn/api/coding/paas/v4",
    "glm-coding-plan-international": "https://api.z.ai/api/coding/paas/v4",
    "kimi-coding-plan": "https://api.kimi.com/coding/v1",
    "doubao-coding-plan": "https://ark.cn-beijing.volces.com/api/coding/v3",
}
_NEW_API_MEDIA, _NEW_API_CHATGPT = (2, 5, 36, 50, 51, 52, 54, 55, 56), 57


def find(channel_type: int, is_new_api: bool) -> Vendor | None:
    return next((one for one in _VENDORS if channel_type in (one.new_api if is_new_api else one.one_api)), None)


def why_not(channel_type: int, is_new_api: bool) -> str:
    if is_new_api and channel_type in _NEW_API_MEDIA:
        return f"type {channel_type} is a service for images, music or video with a protocol of its own"
    if is_new_api and channel_type == _NEW_API_CHATGPT:
        return f"type {channel_type} is a ChatGPT login, not an API key"
    return f"the protocol of type {channel_type} is not known here; its vendor may also have an OpenAI-compatible URL"
