"""Who changed what. An event never holds a secret."""

from gateway import store
from gateway.protocol import wire
from models import AuditEvent


def record(actor: str, action: str, subject: str = "", detail: str = "") -> None:
    texts = {"actor": actor, "action": action, "subject": subject, "detail": detail}
    store.write(lambda: AuditEvent.create(**{name: wire.storable(text[:500]) for name, text in texts.items()}))
