"""Settings for SDKs and frameworks, each with a first call to paste, and for any app that speaks OpenAI's API."""

from collections.abc import Callable

from gateway.base.messages import Message
from gateway.clients.setup import ClientSettings, Setup, quoted


def _openai(setup: Setup) -> ClientSettings:
    call = f'openai.OpenAI().responses.create(model={quoted(setup.shown_model)}, input="Hello").output_text'
    return ClientSettings(_openai_env(setup), command=_python(setup, "import openai", call))


def _anthropic(setup: Setup) -> ClientSettings:
    arguments = f'model={quoted(setup.shown_model)}, max_tokens=1024, messages=[{{"role": "user", "content": "Hello"}}]'
    call = f"anthropic.Anthropic().messages.create({arguments}).content"
    env = {"ANTHROPIC_BASE_URL": setup.url, "ANTHROPIC_API_KEY": setup.key}
    return ClientSettings(env, command=_python(setup, "import anthropic", call))


def _google_genai(setup: Setup) -> ClientSettings:
    call = f'client.models.generate_content(model={quoted(setup.shown_model)}, contents="Hello").text'
    command = _python(setup, "from google import genai; client = genai.Client()", call)
    return ClientSettings({"GOOGLE_GEMINI_BASE_URL": setup.url, "GEMINI_API_KEY": setup.key}, command=command)


def _ai_sdk(setup: Setup) -> ClientSettings:
    code = f"""
import {{ openai }} from "@ai-sdk/openai";
import {{ generateText }} from "ai";
const {{ text }} = await generateText({{ model: openai({quoted(setup.shown_model)}), prompt: "Hello" }});
console.log(text);
"""
    command = setup.shell.run("javascript", code)
    return ClientSettings(_openai_env(setup), command=command, notes=[_install("npm install ai @ai-sdk/openai")])


def _openai_agents(setup: Setup) -> ClientSettings:
    # The SDK takes what precedes the first slash for a provider's name.
    agent = f'Agent("assistant", model={quoted(f"openai/{setup.shown_model}")})'
    command = _python(setup, "from agents import Agent, Runner", f'Runner.run_sync({agent}, "Hello").final_output')
    tracing = Message(
        "Tracing is switched off, because the SDK would send your prompts and this key to OpenAI.",
        code="client_tracing_off",
    )
    env = _openai_env(setup) | {"OPENAI_AGENTS_DISABLE_TRACING": "1"}
    return ClientSettings(env, command=command, notes=[_install("pip install openai-agents"), tracing])


def _langchain(setup: Setup) -> ClientSettings:
    call = f'ChatOpenAI(model={quoted(setup.shown_model)}).invoke("Hello").text'
    command = _python(setup, "from langchain_openai import ChatOpenAI", call)
    return ClientSettings(_openai_env(setup), command=command, notes=[_install("pip install langchain-openai")])


def _pydantic_ai(setup: Setup) -> ClientSettings:
    call = f'Agent({quoted(f"openai:{setup.shown_model}")}).run_sync("Hello").output'
    command = _python(setup, "from pydantic_ai import Agent", call)
    return ClientSettings(_openai_env(setup), command=command, notes=[_install("pip install pydantic-ai")])


def _openai_compatible(setup: Setup) -> ClientSettings:
    notes: list[str] = [
        Message("In the app, add a provider of the kind OpenAI or OpenAI-compatible:", code="app_settings"),
        Message("  Base URL: {url}/v1", code="app_url", url=setup.url),
        Message("  API key: {key}", code="app_key", key=setup.key),
        Message("  Model: {model}", code="app_model", model=setup.shown_model),
    ]
    if setup.window:
        notes.append(Message("  Context window: {tokens}", code="app_window", tokens=setup.window))
    notes.append(
        Message("If it asks for a full endpoint, give {url}/v1/chat/completions", code="app_endpoint", url=setup.url)
    )
    return ClientSettings(_openai_env(setup), notes=notes)


def _curl(setup: Setup) -> ClientSettings:
    body = {"model": setup.shown_model, "messages": [{"role": "user", "content": "Hello"}]}
    return ClientSettings(command=setup.shell.post(f"{setup.url}/v1/chat/completions", setup.key, body))


def _openai_env(setup: Setup) -> dict[str, str]:
    return {"OPENAI_BASE_URL": f"{setup.url}/v1", "OPENAI_API_KEY": setup.key}


def _python(setup: Setup, imports: str, expression: str) -> str:
    return setup.shell.run("python", f"{imports}; print({expression})")


def _install(command: str) -> Message:
    return Message("Install it first: {command}", code="client_install", command=command)


LIBRARIES: dict[str, Callable[[Setup], ClientSettings]] = {
    "openai": _openai,
    "anthropic": _anthropic,
    "google-genai": _google_genai,
    "ai-sdk": _ai_sdk,
    "openai-agents": _openai_agents,
    "langchain": _langchain,
    "pydantic-ai": _pydantic_ai,
    "openai-compatible": _openai_compatible,
    "curl": _curl,
}
