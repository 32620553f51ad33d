"""The replies of the image routes: reading what an upstream made, measuring it, and writing it to the client."""

import re
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from gateway.billing.pricing import units
from gateway.endpoints.base import Measured, ReplyWriter
from gateway.endpoints.gemini_media import MediaReply
from gateway.endpoints.json_replies import EventWriter, JsonReader
from gateway.protocol import failures, sse, wire
from gateway.protocol.types import Usage
from gateway.protocol.usage import Estimate, Reported
from gateway.protocol.wire import Json
from gateway.upstreams.framing import Framing

_ABOUT = ("size", "quality", "background", "output_format")


class Ordered(Struct, frozen=True):
    """What a reader must know of the request to measure its reply."""

    estimate: Estimate
    size: str
    quality: str
    count: int
    prices: Mapping[str, int]
    typical_tokens: int  # of one image, if they are charged for and may have to be estimated


def unit_of(size: object, quality: object) -> str:
    """The unit for an image. A size or a quality that is not known is left out."""
    known = (str(detail).lower() for detail in (size, quality) if detail not in (None, "auto"))
    return ".".join(["image", *(detail for detail in known if re.fullmatch("[a-z0-9]{1,20}", detail))])


class ImageReader(JsonReader):
    def __init__(self, ordered: Ordered, framing: Framing) -> None:
        super().__init__(framing)
        self.images: list[Json] = []
        self.partials: list[Json] = []  # that have not been written yet
        self.about: Json = {}  # the reply's other fields
        self._ordered = ordered

    def read(self, payload: Json, *, whole: bool) -> None:
        if whole:
            listed = payload.pop("data", None) or payload.pop("images", None) or ()  # the second is SiliconFlow's
            self.images = [image for image in listed if image.get("b64_json") or image.get("url")]
            if not self.images:
                raise failures.error_in(payload)
            self.about = payload
        elif str(payload.get("type")).endswith(".partial_image"):
            self.partials.append(payload)
        elif str(payload.get("type")).endswith(".completed"):
            self.images.append({"b64_json": payload["b64_json"]})
        self.about |= {name: payload[name] for name in _ABOUT if name in payload}
        self.has_answer = whole or len(self.images) >= self._ordered.count
        self.has_content |= bool(self.partials or self.images)

    def close(self, cut: bool) -> bool:
        """End the reply. It counts as whole if any image came, since a vendor may make fewer than were ordered."""
        return super().close(cut) or (bool(self.images) and self.has_content)

    def can_estimate(self) -> bool:
        """Never: the vendor goes on drawing, and only its last events say how many images it made and at what cost."""
        return False

    def measure(self) -> Measured:
        """A stream that was cut after a partial image is charged as one image, since the vendor has drawn it."""
        ordered, reported, count = self._ordered, self.reported(), len(self.images) or 1
        used, estimated = reported.usage, not self.images
        if not reported.output_known and ordered.typical_tokens:
            used, estimated = Usage(input=ordered.estimate.prompt, output=count * ordered.typical_tokens), True
        # Without details, all of the output is the image.
        used = replace(used, output_image=used.output_image or used.output, units=((self._unit(), count),))
        return Measured(used, used, estimated, vendor_cost=self.cost)

    def _unit(self) -> str:
        """The unit to charge: the size and quality that the vendor reports if they have a price, else those ordered."""
        ordered = self._ordered
        made = unit_of(self.about.get("size") or ordered.size, self.about.get("quality") or ordered.quality)
        is_priced = any(unit in ordered.prices for unit in units.image_fallbacks(made))
        return made if is_priced else unit_of(ordered.size, ordered.quality)


class GeminiImageReader(ImageReader):
    def __init__(self, ordered: Ordered, framing: Framing) -> None:
        super().__init__(ordered, framing)
        self._reply = MediaReply("image")

    def read(self, payload: Json, *, whole: bool) -> None:
        for mime, data in self._reply.read(payload):
            self.images.append({"b64_json": data})
            self.about["output_format"] = mime.removeprefix("image/")
        self.has_answer = self.has_content = bool(self.images) and (whole or self._reply.is_whole)

    def reported(self) -> Reported:
        return self._reply.reported()


def _usage_field(used: Usage) -> Json:
    if not used.prompt + used.output:
        return {}
    fields = {
        "input_tokens": used.prompt,
        "input_tokens_details": {"image_tokens": used.input_image, "text_tokens": used.prompt - used.input_image},
        "output_tokens": used.output,
        "output_tokens_details": {"image_tokens": used.output_image, "text_tokens": used.output - used.output_image},
        "total_tokens": used.prompt + used.output,
    }
    return {"usage": fields}


class WholeWriter(ReplyWriter[ImageReader]):
    def __init__(self, created: int) -> None:
        self._created = created

    def finish(self, reader: ImageReader, usage: Usage) -> bytes:
        about = {name: value for name, value in reader.about.items() if name not in ("usage", "model")}
        created = about.get("created") or self._created
        return wire.dumps({**about, "created": created, "data": reader.images, **_usage_field(usage)})


class StreamWriter(EventWriter[ImageReader]):
    def __init__(self, created: int, events: str) -> None:
        self._created, self._events = created, events

    def write(self, reader: ImageReader) -> bytes:
        partials, reader.partials = reader.partials, []
        return b"".join(sse.named(event | {"type": f"{self._events}.partial_image"}) for event in partials)

    def finish(self, reader: ImageReader, usage: Usage) -> bytes:
        about = {name: reader.about.get(name, "png" if name == "output_format" else "auto") for name in _ABOUT}
        head = {"type": f"{self._events}.completed", "created_at": self._created, **about}
        events = (sse.named(head | image | _usage_field(usage)) for image in reader.images)
        return self.write(reader) + b"".join(events)
