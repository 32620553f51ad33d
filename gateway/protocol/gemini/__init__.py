"""The codec for Google Gemini's generateContent."""

from gateway.protocol import names
from gateway.protocol.codec import Codec
from gateway.protocol.gemini import decode, encode, patch, read, write

CODEC = Codec(
    decode=decode.decode,
    encode=encode.encode,
    patch=patch.patch,
    reader=read.GeminiReader,
    writer=write.GeminiWriter,
    error_body=write.error_body,
    model_list=write.model_list,
    model_entry=write.model_entry,
    tool_names=patch.TOOL_NAME,
    schema_slots=patch.schema_slots,
    client_ids=names.ANY_ID,
    sampling=tuple(decode.SAMPLING),
    default_thinking=("budget", "level"),
    efforts=("minimal", "low", "medium", "high"),
    inputs=("image", "pdf", "audio", "video", "file"),
    modalities=("image", "audio"),
    reply_media=("image", "audio", "video", "pdf", "text", "file"),
    modalities_param="generationConfig.responseModalities",
    linked_inputs=("image", "pdf", "audio", "video", "file"),
    choices_param="generationConfig.candidateCount",
    tier_field="serviceTier",
    opens_with_user=True,
)
