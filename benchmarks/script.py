"""What the upstream is to do for one request.

The script travels in the prompt, so it passes through any gateway, and the client knows the right answer without
asking the upstream.
"""

import io
import random
import re
import wave
from dataclasses import astuple, dataclass
from typing import NamedTuple

CHAT, RESPONSES, MESSAGES, GEMINI = FORMATS = ("chat", "responses", "messages", "gemini")
BEDROCK = "bedrock"  # an upstream: Claude through invoke, which streams in binary frames
TRANSCRIPTION, SPEECH = "transcription", "speech"  # each is both a client and its upstream
RESULT_MARK = "tool-result-line"
SOUND_RATE = 32_000  # bytes a second, of an upload


class Pair(NamedTuple):
    client: str
    upstream: str

    def __str__(self) -> str:
        return f"{self.client}:{self.upstream}"


PAIRS = [Pair(client, upstream) for client in FORMATS for upstream in FORMATS]
BEDROCK_PAIRS = [Pair(client, BEDROCK) for client in FORMATS]
UPLOAD, BINARY = Pair(TRANSCRIPTION, TRANSCRIPTION), Pair(SPEECH, SPEECH)


@dataclass(frozen=True)
class Script:
    tag: int = 0  # is in every delta, so that text from another request shows
    deltas: int = 5
    gap_ms: int = 0
    padding: int = 0  # characters added to each delta
    tool_results: int = 0  # in the request's history; the upstream refuses a request that has lost one
    fault_at: int = 0  # the delta whose place the fault takes
    one_key: int = 0  # 1: only the first vendor key meets the fault, so failover can succeed
    searches: int = 0  # that the vendor runs, which the request allows with a tool
    audio_tokens: int = 0  # of the input, where the upstream's format can report them
    upload_bytes: int = 0  # of sound to transcribe; the upstream refuses a file that has changed
    follows: int = 0  # the tag of the stored response that this continues; the upstream refuses it without that turn
    together: int = 0  # streams with this script that must have begun before any of them ends
    fault: str = "none"

    @property
    def prompt(self) -> str:
        return f"script({' '.join(map(str, astuple(self)))})"

    @property
    def pieces(self) -> list[str]:
        return [f"{self.tag}.{index}{'x' * self.padding} " for index in range(self.deltas)]

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def upload(self) -> bytes:
        with wave.open(file := io.BytesIO(), "wb") as sound:
            sound.setparams((1, 2, SOUND_RATE // 2, 0, "NONE", ""))
            sound.writeframes(random.Random(self.tag).randbytes(self.upload_bytes))
        return file.getvalue()

    def is_whole_in(self, body: bytes) -> bool:
        """Whether an upstream's request has all that the client sent or referred to."""
        earlier = (b"script(%d " % self.follows, b'"%d.0 ' % self.follows) if self.follows else ()
        parts = (b"\r\n\r\n%b\r\n--" % self.upload,) if self.upload_bytes else earlier
        return body.count(RESULT_MARK.encode()) == self.tool_results and all(part in body for part in parts)

    # The counts differ between requests, so that a charge for the wrong one shows.
    @property
    def input_tokens(self) -> int:
        return 3 + self.tag % 5

    @property
    def cached_tokens(self) -> int:
        return self.tag % 3

    @property
    def output_tokens(self) -> int:
        return 3 * self.deltas + self.tag % 7


def find(body: bytes) -> Script | None:
    """The last script in a request, since a conversation's earlier turns have their own."""
    found = re.match(rb"script\(([\d ]+) (\w+)\)", body[body.rfind(b"script(") :])
    return Script(*map(int, found[1].split()), found[2].decode()) if found else None  # type: ignore[arg-type, call-arg]
