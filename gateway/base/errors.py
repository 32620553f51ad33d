"""Errors that the operator or a customer can put right."""

from typing import Any

from gateway.base.messages import Message


class InputError(Exception):
    """Says what is wrong with a value or a change, and holds no secret. It takes a Message or its arguments."""

    def __init__(self, text: str, /, *, code: str = "invalid_input", hint: str = "", **params: Any) -> None:
        self.message = text if isinstance(text, Message) else Message(text, code=code, hint=hint, **params)
        super().__init__(self.message)

    @property
    def code(self) -> str:
        return self.message.code

    @property
    def params(self) -> dict[str, Any]:
        return self.message.params


class NotFoundError(InputError):
    pass
