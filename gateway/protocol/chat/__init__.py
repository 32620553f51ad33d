"""The codec for OpenAI Chat Completions, including the dialects of the many vendors that copy it."""

from gateway.protocol import names, openai_shapes
from gateway.protocol.chat import decode, encode, patch, read, write
from gateway.protocol.codec import Codec

CODEC = Codec(
    decode=decode.decode,
    encode=encode.encode,
    patch=patch.patch,
    reader=read.ChatReader,
    writer=write.ChatWriter,
    error_body=openai_shapes.error_body,
    model_list=openai_shapes.model_list,
    model_entry=openai_shapes.model_entry,
    tool_names=patch.TOOL_NAME,
    client_ids=names.ANY_ID,
    sampling=tuple(name for name in decode.SAMPLING if name != "top_k"),
    default_thinking=("effort",),
    efforts=("none", "minimal", "low", "medium", "high", "xhigh"),
    inputs=("image", "pdf", "audio", "file"),
    linked_inputs=("image",),
    modalities=("image", "audio"),
    reply_media=("image", "audio"),
    schema_slots=patch.schema_slots,
    max_stops=4,
    carries_state=False,
)
