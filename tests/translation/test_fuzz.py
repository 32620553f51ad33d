"""Any JSON gets a reply or a 4xx. FUZZ_ROUNDS and FUZZ_SEED make a longer or another run."""

import json
import os
import random

import pytest
import requests

from gateway.protocol import reasoning_state, schema_dialects, translate, usage, wire
from gateway.protocol.errors import GatewayError
from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, RESPONSES, Raw, Tool, fuzzing
from tests.support.memory import capped

from .kit import HISTORY, destination, each_client, each_pair, prepare, refusal, send, write
from .samples import ENVELOPES, LAYOUT, SAMPLES

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "300"))
SEED = os.environ.get("FUZZ_SEED", "0")
ATOMS = [
    *(None, True, False, 0, -1, 1, 0.5, 1e30, 2**64, -(10**40), "", " ", "\0", "\ud83d", "é" * 300, "data:", "gwseal"),
    *([], {}, [None], [[]], [{}], ["x"], {"": {}}, {"type": []}, {"name": {}}, [{"type": "text"}], ENVELOPES[0][:-5]),
]
FUSSY = {"late_system": False, "attribution": False, "deferred_tools": False, "cache_marks": False, "inputs": []}
DESTINATIONS = [
    *(destination(format) for format in FORMATS),
    *(destination(format, may_search=False, drop_reasoning=True, credit_limit=1500, flags=FUSSY) for format in FORMATS),
    *(destination(format, "unknown", always_search=True, flags={"schemas": "openapi"}) for format in FORMATS),
    destination(CHAT, "claude-sonnet-5", "openrouter"),
    destination(CHAT, "gemini-3-flash", "google"),
    destination(RESPONSES, "gpt-4.1"),
    destination(MESSAGES, "claude-opus-5-6"),
]


@pytest.fixture(autouse=True)
def memory_cap():
    with capped(2**30):
        yield


def slots(value):
    """Every (container, key) inside a value."""
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


GRAFTS = [(key, holder[key]) for holder, key in slots(SAMPLES)]
FIELDS = [(key, value) for key, value in GRAFTS if isinstance(key, str)]
TAGS = sorted({value for key, value in GRAFTS if key in ("type", "role") and isinstance(value, str)})
TAGS += ["compaction", "compaction_trigger", "tool_removal", "any", "none", "disabled", "file", "function"]


def copied(value):
    return json.loads(json.dumps(value))


def mutated(value, rng):
    value = copied(value)
    places = list(slots(value))
    for holder, key in rng.choices(places, k=rng.choice([1, 1, 2, 4])) if places else ():
        if key not in (holder if isinstance(holder, dict) else range(len(holder))):
            continue
        old, roll = holder[key], rng.random()
        if isinstance(old, str) and reasoning_state.is_envelope(old) and roll < 0.8:
            holder[key] = reasoning_state.pack(mutated(reasoning_state.unpack(old), rng))
        elif key in ("type", "role") and roll < 0.6:
            holder[key] = rng.choice(TAGS)
        elif roll < 0.3:
            holder[key] = copied(rng.choice(ATOMS))
        elif roll < 0.45:
            del holder[key]
        elif roll < 0.55 and isinstance(old, list):
            holder[key] = copied(rng.choices(old, k=rng.randrange(4))) if old else old
        elif roll < 0.85 and isinstance(holder, dict):
            name, graft = rng.choice(FIELDS)
            holder[name] = copied(rng.choice([graft, rng.choice(ATOMS)]))
        else:
            holder[key] = copied(rng.choice(GRAFTS)[1])
    return value


def bodies(client, count):
    """Mutants of the samples, and of bodies generated from a few of their pieces."""
    rng = random.Random(f"{SEED}:{client}")
    for _ in range(count):
        body = rng.choice(SAMPLES[client])
        if rng.random() < 0.7:
            pieces = {k: rng.choices(v, k=rng.randrange(1, 4)) if isinstance(v, list) else v for k, v in body.items()}
            body = {key: value for key, value in pieces.items() if key in HISTORY.values() or rng.random() < 0.5}
        yield mutated({**body, "stream": rng.random() < 0.5}, rng), rng


@each_client
def test_the_samples_are_taken_by_every_upstream(client):
    for body in SAMPLES[client]:
        assert all(prepare(client, body, destination(upstream)).body for upstream in FORMATS)


@each_client
def test_any_body_is_prepared_or_refused(client):
    served = 0
    for body, rng in bodies(client, ROUNDS):
        raw = json.dumps({"model": "asked", "stream": False, **body}).encode()
        own = [to for to in DESTINATIONS if to.format == client]
        for to in (rng.choice(own), *rng.sample(DESTINATIONS, 2)):
            try:
                loaded = translate.load(raw)
                request = translate.parse(client, loaded)
                usage.estimate_prompt(request)
                memory = dict.fromkeys(translate.remembered_by(request, to.format), LAYOUT if client == CHAT else "x")
                wire.dumps(translate.prepare(request, loaded, to, rng.choice([memory, {}]), "salt").body)
                served += 1
            except GatewayError as error:
                assert error.status == 400
            except Exception as error:
                error.add_note(f"to {to.format} {to.model}: {raw.decode()}")
                raise
    assert served > ROUNDS / 2


@each_client
def test_no_route_answers_500(gateway, vendor, client):
    routes = [gateway.route(vendor, upstream, credit=None) for upstream in FORMATS]
    vendor.overlook()
    vendor.always(Raw({"error": {"message": "No."}}, status=400))
    paths = {
        CHAT: ["/v1/chat/completions"],
        RESPONSES: ["/v1/responses", "/v1/responses/compact", "/v1/responses/input_tokens"],
        MESSAGES: ["/v1/messages", "/v1/messages/count_tokens"],
        GEMINI: [
            f"/v1/models/MODEL:{method}" for method in ("generateContent", "streamGenerateContent", "countTokens")
        ],
    }[client]
    for body, rng in bodies(client, ROUNDS // 10):
        route = rng.choice(routes)
        url, sign_in = gateway.url + rng.choice(paths).replace("MODEL", route.model), {"x-api-key": route.key}
        response = requests.post(url, json.dumps({**body, "model": route.model}), headers=sign_in, timeout=60)
        assert response.status_code in (200, 400), (url, response.text, body)
        assert "The gateway failed" not in response.text, (url, body)
    assert vendor.requests


def test_references_cannot_swell_a_schema():
    big = {"properties": {f"field{n}": {"type": "string"} for n in range(2000)}}
    schema = {"anyOf": [{"$ref": "#/$defs/big"}] * 2000, "$defs": {"big": big}}
    nested = {"type": "object", "properties": {"a": schema}, "$defs": {"big": big}}
    for upstream, given in ((CHAT, schema), (GEMINI, nested)):
        body = write(MESSAGES, tools=[Tool("f", given)])
        sent = prepare(MESSAGES, body, destination(upstream, flags={"schemas": "openapi"}))
        assert len(wire.dumps(sent.body)) < 20 * len(json.dumps(body))


def test_a_namespace_too_long_to_repeat_is_refused():
    group = {"type": "namespace", "name": "n" * 10_000, "tools": [{"type": "function", "name": "f"}]}
    assert "tools[0].name" in refusal(RESPONSES, CHAT, {"input": "Hi", "tools": [group]})


@each_pair
def test_a_schema_nested_to_the_limit_is_taken(client, upstream):
    schema = {}
    for _ in range(190):
        schema = {"not": schema}
    body = write(client, tools=[Tool("f", {"type": "object", "properties": {"a": schema}})])
    assert prepare(client, body, destination(upstream, flags={"schemas": "openapi"})).body["tools"]


@each_pair
def test_half_a_surrogate_pair_becomes_the_replacement_character(client, upstream):
    assert send(client, upstream, write(client, system="cut \ud83d")).only("system") == [("cut \ufffd",)]


SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": ["string", "null"], "pattern": r"^\p{L}+$", "format": "uri", "description": "A name."},
        "list": {"type": "array", "minItems": 2, "items": {"$ref": "#/$defs/node", "title": "Node"}},
        "either": {"oneOf": [{"const": 1}, {"enum": ["a"], "nullable": True}, {"allOf": [{"minimum": 0}]}]},
        "map": {"type": "object", "patternProperties": {"(?=a)": {}}, "additionalProperties": {"anyOf": [{}]}},
    },
    "required": ["name", "list", "either", "map"],
    "additionalProperties": False,
    "$defs": {"node": {"type": "object", "properties": {"next": {"$ref": "#"}}, "prefixItems": [True]}},
}


@pytest.mark.parametrize("dialect", schema_dialects.DIALECTS)
def test_a_mutated_schema_is_fitted_to_each_dialect(dialect):
    destinations = [destination(format, flags={"schemas": dialect}) for format in FORMATS]
    junk = [*fuzzing.JUNK, "#", "#/$defs", "#/required/0", "#/properties/list/items", "#/required/²", "array"]

    def case(dice):
        schema = fuzzing.mutated(dice, SCHEMA, junk=junk) if dice.random() < 0.9 else dice.choice(junk)
        tool = {"type": "function", "function": {"name": "f", "parameters": schema, "strict": dice.random() < 0.5}}
        answer = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema, "strict": dice.random() < 0.5}}
        body = write(CHAT) | dice.choice([{"tools": [tool]}, {"response_format": answer}])
        try:
            sent = wire.dumps(prepare(CHAT, body, dice.choice(destinations)).body)
        except GatewayError as error:
            assert error.status == 400
            return False
        assert len(sent) < 100_000 + 20 * len(json.dumps(body))
        return True

    fuzzing.fuzz(case, 150)
