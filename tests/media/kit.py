"""What the tests of the media routes share: models of each kind, small files, and reading a form as a vendor would."""

import base64
import email
import io
import wave
from decimal import Decimal

import openai
import requests

from tests.support import CHAT, Raw

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(64))
PNG_TEXT = base64.b64encode(PNG).decode()


def sell(gateway, vendor, kind, upstream="some-model", *, format=CHAT, credit="100", flags=(), **prices):
    """A model of this kind at these prices by unit, and a customer. A dot in a unit is written as two underscores."""
    options = [f"--price={unit.replace('__', '.')}={price}" for unit, price in prices.items()]
    options += [f"--flag={flag}" for flag in flags]
    return gateway.route(vendor, format, upstream, credit=credit, prices={}, model=["--kind", kind, *options])


def sdk(route):
    return openai.OpenAI(base_url=f"{route.gateway.url}/v1", api_key=route.key, max_retries=0, timeout=60)


def send(route, path, **options):
    headers = {"Authorization": f"Bearer {route.key}", **options.pop("headers", {})}
    return requests.post(route.gateway.url + path, headers=headers, timeout=60, **options)


def paid(route, credit="100"):
    """What the customer has been charged. Nothing may still be held."""
    assert route.held() == 0
    return Decimal(credit) - route.balance()


def wav(seconds, rate=8000):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, rate, 0, "NONE", ""))
        sound.writeframes(bytes(int(2 * rate * seconds)))
    return file.getvalue()


def form_of(request):
    """The parts of a form that a vendor received, as pairs of a name and bytes."""
    message = email.message_from_bytes(
        f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode() + request.body
    )
    return [
        (part.get_param("name", header="content-disposition"), part.get_payload(decode=True))
        for part in message.get_payload()
    ]


def gemini_media(mime, data, modality, prompt=10, output=1000):
    content = {"role": "model", "parts": [{"inlineData": {"mimeType": mime, "data": base64.b64encode(data).decode()}}]}
    details = [{"modality": modality, "tokenCount": output}]
    usage = {"promptTokenCount": prompt, "candidatesTokenCount": output, "candidatesTokensDetails": details}
    return Raw({"candidates": [{"content": content, "finishReason": "STOP"}], "usageMetadata": usage})
