"""Generating and editing images, from an upstream of OpenAI's kind or from a Gemini image model."""

import base64
import re
from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace

from gateway.billing.pricing import units
from gateway.endpoints import forms, gemini_media
from gateway.endpoints.base import Built, ClientRequest, Endpoint, ProxyRequest, ReplyWriter
from gateway.endpoints.forms import Upload
from gateway.endpoints.image_replies import GeminiImageReader, ImageReader, Ordered, StreamWriter, WholeWriter, unit_of
from gateway.endpoints.input_only import model_of
from gateway.endpoints.json_replies import forwarded
from gateway.protocol import fields, paid_features, stored_objects, translate, usage
from gateway.protocol.codec import Dropped
from gateway.protocol.destination import Destination
from gateway.protocol.errors import invalid
from gateway.protocol.media_output import has_image_unit
from gateway.protocol.types import CHAT, GEMINI
from gateway.protocol.usage import Estimate
from gateway.protocol.wire import Json
from gateway.routing.targets import Target
from gateway.upstreams.adapter import GENERATE

MAX_IMAGES, MAX_INPUT_IMAGES, MAX_PROMPT = 10, 16, 32_000
# The most output tokens of an image of up to 1536 by 1024, by quality. Vendors have no table for their newest models.
_TOKENS = {"low": 600, "medium": 2000, "xhigh": 16_000, "max": 16_000}
_OTHER_TOKENS, _USUAL_PIXELS, _PARTIAL_TOKENS = 6500, 1536 * 1024, 100
_USUAL_BYTES = 2 * 2**20  # of such an image in a reply
_SIGNATURES = {"png": rb"\x89PNG", "jpeg": rb"\xff\xd8\xff", "webp": rb"(?s)RIFF....WEBP", "gif": rb"GIF8"}
_GEMINI_TAKES = {"model", "prompt", "n", "size", "stream", "images", "user"}
# Other hosts' names for the number and the size of images, on which the hold and the price depend.
_OTHER_NAMES = ("batch_size", "num_images", "num_outputs", "image_size", "width", "height", "resolution")
_CHECKED = (*_OTHER_NAMES, "n", "size", "quality", "partial_images", "output_format", "store", "previous_request_id")


class _ImageRequest(ProxyRequest):
    kind = "image"
    can_lower_limit = False

    def __init__(self, request: ClientRequest, *, edit: bool) -> None:
        self._body = body = request.form.values() if request.form else translate.load(request.body)
        self._edit, self._files = edit, tuple(map(_checked, request.form.files)) if request.form else ()
        self.side_route = "edits" if edit else ""
        for name in ("n", "partial_images"):
            forms.whole_number(body, name)
        stored_objects.refuse_fields(body, ("previous_request_id",))
        stored_objects.refuse_in_inputs({name: value for name, value in body.items() if name != "prompt"})
        self.model, self.stream = model_of(body), forms.is_true(body.get("stream"))
        self._prompt = fields.need(body, "prompt", str)
        if not 0 < len(self._prompt.strip()) <= MAX_PROMPT:
            raise invalid("prompt", f"must have 1 to {MAX_PROMPT:,} characters")
        self.choices = fields.integer(body, "n", 1, MAX_IMAGES) or 1
        self._partials = fields.integer(body, "partial_images", 0, 3) or 0
        self._size, self._quality = (
            fields.string(body, name).strip().lower() or "auto" for name in ("size", "quality")
        )
        if not re.fullmatch(r"auto|[1-9]\d{0,4}[x*][1-9]\d{0,4}|[1-9]\d{0,3}k?", self._size, re.ASCII):
            raise invalid("size", "must be auto, or a width and a height such as 1024x1024")
        if not re.fullmatch("[a-z]{1,20}", self._quality):
            raise invalid("quality", "must be a word such as low, medium, high or auto")
        forms.respell(body, size=self._size.replace("k", "K"), quality=self._quality, stream=self.stream)
        self._size = self._size.replace("*", "x")
        given = sum(file.field != "mask" for file in self._files) + len(self._links())
        if edit and not 0 < given <= MAX_INPUT_IMAGES:
            raise invalid("image", f"1 to {MAX_INPUT_IMAGES} images are required, as files or under `images`")
        self.estimate = Estimate(usage.text_tokens(self._prompt) + given * usage.IMAGE_TOKENS, 0)
        self.reply_size = int(self.choices * _USUAL_BYTES * _scale(self._size))

    def output_limit(self, target: Target) -> int:
        tokens = _TOKENS.get(self._quality, _OTHER_TOKENS) * _scale(self._size)
        return min(int(tokens) + self._partials * _PARTIAL_TOKENS, target.profile.output_limit or fields.MAX_TOKENS)

    def units_ordered(self, to: Destination) -> Mapping[str, int | None]:
        """The unit to hold for. Where the vendor chooses the size or the quality, that is the highest priced."""
        fitting = [unit for unit in to.prices if unit.startswith("image") and self._may_be(unit)]
        is_known = to.format == GEMINI or "auto" not in (self._size, self._quality)
        exact = self._priced_unit(to) if is_known else None
        unit = exact or max(fitting, key=to.prices.__getitem__, default=None)
        return {unit: self.choices} if unit else {}

    def build(self, to: Destination, request_id: str) -> Built:
        by_tokens = to.prices.get("output") or "output_image" in to.prices
        by_image = has_image_unit(to.prices)
        size, quality = self._sold_as(to)
        if to.priced is not None and by_image and not (by_tokens or self._priced_unit(to)):
            what = f"an image of size {size} and quality {quality}"
            raise paid_features.unpriced(what, [unit_of(size, quality)], "size")
        tokens = _TOKENS.get(self._quality, _OTHER_TOKENS) * 2 // 3  # a typical image's, for an estimate
        ordered = Ordered(self.estimate, size, quality, self.choices, to.prices, 0 if by_image else tokens)
        dropped: Dropped = {}
        if to.format == GEMINI:
            return Built(GENERATE, self._for_gemini(to, dropped), partial(GeminiImageReader, ordered), dropped)
        body, screened = forwarded(self._body, to, dropped, _CHECKED)
        self._fit(body, to, dropped)
        route = to.profile.images_route or ("images/edits" if self._edit else "images/generations")
        sent = forms.encode(body, self._files) if self._files else body
        reader = partial(ImageReader, ordered)
        return Built(route, sent, reader, dropped, passthrough=True, unpriced=screened.unpriced)

    def drop_body(self) -> None:
        self._body, self._files = {}, ()

    def writer(self, request_id: str, created: int) -> ReplyWriter:
        events = "image_edit" if self._edit else "image_generation"
        return StreamWriter(created, events) if self.stream else WholeWriter(created)

    def _fit(self, body: Json, to: Destination, dropped: Dropped) -> None:
        if to.priced is not None:
            if any(name.startswith("svg") for name in body) or str(body.get("output_format")).strip().lower() == "svg":
                raise invalid("output_format", "svg runs another model, which is not allowed here")
            dropped.update((name, None) for name in _OTHER_NAMES if body.pop(name, None) is not None)
        if forms.is_true(body.get("store")):
            body["store"], dropped["store"] = False, None
        if not to.profile.image_response_format and body.pop("response_format", "b64_json") != "b64_json":
            dropped["response_format"] = None
        if to.profile.image_fields == "batch":
            body |= {new: body.pop(old) for old, new in (("n", "batch_size"), ("size", "image_size")) if old in body}

    def _for_gemini(self, to: Destination, dropped: Dropped) -> Json:
        if self.choices > 1:
            raise invalid("n", f"{to.shown_model} makes one image at a time")
        if self._body.get("mask") or any(file.field == "mask" for file in self._files):
            raise invalid("mask", f"{to.shown_model} takes no mask. Say in the prompt which part to change")
        given = (name for name, value in self._body.items() if value not in (None, "auto", "b64_json"))
        dropped.update((name, None) for name in given if name not in _GEMINI_TAKES)
        images = [(file.content_type, base64.b64encode(file.read()).decode()) for file in self._files]
        for link in self._links():
            if not (media := fields.linked_media(link, "image/png", "images")).data:
                raise invalid("images", f"{to.shown_model} takes an image only as a file or a data URL")
            images.append((media.mime, media.data))
        return gemini_media.image_request(self._prompt, images, self._size)

    def _links(self) -> list[str]:
        images = fields.objects(self._body, "images")
        return [fields.need(image, "image_url", str, where) for image, where in images]

    def _sold_as(self, to: Destination) -> tuple[str, str]:
        """The size and quality that set the price. Gemini has a few resolutions, and one quality."""
        if to.format != GEMINI:
            return self._size, self._quality
        return self._size if f"image.{self._size}" in to.prices else gemini_media.resolution(self._size), "auto"

    def _priced_unit(self, to: Destination) -> str | None:
        fallbacks = units.image_fallbacks(unit_of(*self._sold_as(to)))
        return next((unit for unit in fallbacks if unit in to.prices), None)

    def _may_be(self, unit: str) -> bool:
        asked = {True: self._size, False: self._quality}
        return all(asked[detail[0].isdigit()] in ("auto", detail) for detail in unit.split(".")[1:])


def _scale(size: str) -> float:
    """How many times an image of this size is larger than a usual one, from 1 to 6."""
    edges = [int(edge.replace("k", "000")) for edge in size.split("x") if edge != "auto"] or [0]
    return min(max(edges[0] * edges[-1] / _USUAL_PIXELS, 1), 6)


def _checked(file: Upload) -> Upload:
    """An uploaded image, under the type that its bytes have."""
    if file.field not in ("image", "image[]", "mask"):
        raise invalid(file.field[:100], "is not a field for a file. Send images as image, image[] or mask")
    start = file.read(0, 12)
    mime = next((f"image/{name}" for name, signature in _SIGNATURES.items() if re.match(signature, start)), None)
    if mime is None:
        raise invalid(file.field, "must be a PNG, JPEG, WebP or GIF file")
    return replace(file, content_type=mime)


def sample(upstream_format: str) -> ProxyRequest:
    """The smallest call that tests a key. It costs an image."""
    return _ImageRequest(ClientRequest(0, b'{"model": "test", "prompt": "A dot."}'), edit=False)


ENDPOINTS = (
    Endpoint(("/v1/images/generations",), CHAT, partial(_ImageRequest, edit=False)),
    Endpoint(("/v1/images/edits",), CHAT, partial(_ImageRequest, edit=True), takes_form=True),
)
