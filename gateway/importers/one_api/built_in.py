"""The ratios that the two programs have in their code, and not in their databases.

Each table is of patterns for a whole name, and its first row that fits decides. UNKNOWN marks names for which a program
has, or may have, a value that is not known here.
"""

import re
from collections.abc import Sequence
from fractions import Fraction

from gateway.importers.site import NotCarriedError

UNKNOWN = "unknown"
Table = Sequence[tuple[str, str]]

# These beat new-api's option, unless the name has a slash.
NEW_API_LOCKED_COMPLETION: Table = (
    (r".*claude-(3|(sonnet|opus|haiku)-4).*", "5"),
    (r"gpt-5[^.]*", "8"),
    (r"gpt-5\.4-nano.*", "6.25"),
    (r"gpt-5\.4.*", "6"),
    (r"(o[13]|gemini-(1\.5|2\.0)).*", "4"),
    (r"(mistral-|gpt-4-turbo).*|gpt-4o-2024-05-13|gpt-3\.5-turbo", "3"),
    (r"chatgpt-4o-latest|gpt-4\.5.*|command-r.*|ERNIE-(Speed|Lite|Character|Functions).*|llama[23]-\d+b-\d+", UNKNOWN),
)
NEW_API_COMPLETION: Table = (
    (r".*-all|.*-gizmo.*|gpt-(3\.5|image).*|command.*", UNKNOWN),
    (r"gemini-(2\.5-flash-(?!lite).*|robotics.*|.*-image.*)", UNKNOWN),
    (r"gpt-4o.*", "4"),
    (r"gpt-5\..*", "6"),
    (r"gpt-.*", "2"),
    (r"gemini-2\.5-pro.*", "8"),
    (r"gemini-2\.5-flash", "25/3"),
    (r"gemini-3-pro.*", "6"),
    (r"gemini-.*", "4"),
    (r".*", "1"),
)
# Until the option is saved. Its list has names, not families, so a family's newer members may be missing from it.
# It has no maker/model names.
NEW_API_CACHE: Table = (
    (r"claude-(3-.*-\d{8}|(sonnet|opus|haiku)-4(-[15])?-\d{8})|gpt-5(-mini|-nano)?(-2025-08-07)?", "0.1"),
    (r"gpt-4\.1(-mini|-nano)?|deepseek-(chat|reasoner|coder)", "0.25"),
    (r"gpt-4o(-2024-08-06|-2024-11-20|-mini|-mini-2024-07-18)?", "0.5"),
    (r"(?!.*/)((claude|gpt|deepseek)-|gemini-[3-9]|o\d).*", UNKNOWN),
    (r".*", "1"),
)

ONE_API_UNLISTED = Fraction(30)
# For a name that the option lacks: half of the vendor's list price of the time, in dollars for a million tokens.
ONE_API_MODEL: Table = (
    (r"gpt-4o-mini(-2024-07-18)?", "0.075"),
    (r"gpt-4o-2024-(08-06|11-20)", "1.25"),
    (r"gpt-4-turbo(-2024-04-09)?", "5"),
    (r"gpt-4(-0613)?", "15"),
    (r"gpt-3\.5-turbo(-0125)?", "0.25"),
    (r"o1(-2024-12-17)?", "7.5"),
    (r"text-embedding-3-small", "0.01"),
    (r"text-embedding-3-large", "0.065"),
    (r"text-embedding-ada-002", "0.05"),
    (r"claude-3-haiku-20240307", "0.125"),
    (r"claude-3-(sonnet-20240229|5-sonnet-20240620)", "1.5"),
    (r"claude-3-opus-20240229", "7.5"),
    # Every vendor that it knew, and the maker/model names of OpenRouter and Replicate.
    (
        r"(?i).*/.*|.*(gpt|llama|stral|ixtral|glm|qwen|embed|diffusion|davinci|babbage|curie).*"
        r"|(o\d|ada|text-|code|claude|gemini|gemma|learnlm|aqa|palm|deepseek|deepl|ernie|bloomz|bge|tao-|cog|emohaa|qwq"
        r"|qvq|wanx|spark|semantic|hunyuan|chat(std|pro)|moonshot|baichuan|abab|minimax|yi-|step-|command|grok|doubao"
        r"|marco|farui|whisper|tts|dall).*",
        UNKNOWN,
    ),
)
ONE_API_COMPLETION: Table = (
    (r"gpt-4o-2024-05-13|gpt-4-turbo.*|gpt-3\.5-turbo(-0125)?", "3"),
    (r"(gpt-4o|o1).*", "4"),
    (r"gpt-4.*preview|(gpt-3\.5|chatgpt|command|llama[23]-|grok|meta/|mistralai/|ibm-).*|deepseek-reasoner", UNKNOWN),
    (r"claude-3.*", "5"),
    (r"(claude|gemini|mistral)-.*", "3"),
    (r"(deepseek-|gpt-4).*", "2"),
    (r".*", "1"),
)


def find(table: Table, name: str, option: str) -> Fraction | None:
    """A name's ratio, or None if no row fits. `option` is what the ratio is called."""
    found = next((ratio for pattern, ratio in table if re.fullmatch(pattern, name, re.DOTALL)), None)
    if found == UNKNOWN:
        raise unknown(option)
    return None if found is None else Fraction(found)


def unknown(option: str) -> NotCarriedError:
    return NotCarriedError(f"its {option} is built into the old program, and is not in the database")
