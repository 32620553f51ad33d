"""What the Python programs share. Each runs under the libraries' own interpreter, with model names as arguments."""

import asyncio
import json
import sys
import traceback

from pydantic import BaseModel

FIRST, SECOND = "My name is Ada.", "What is my name?"
WEATHER, TYPED = "Compare the weather in Oslo and Bergen.", "Describe Oslo."


class Place(BaseModel):
    country: str


class City(BaseModel):
    name: str
    degrees: int
    place: Place
    motto: str | None = None


def weather(city: str) -> str:
    """The temperature in a city."""
    return f"{len(city)} degrees in {city}"


def run(*tasks):
    """Print each model's result for each task, or the error that took its place."""

    async def outcome(task, model):
        try:
            result = await task(model)
        except Exception:
            return traceback.format_exc()[-1500:]
        return result.model_dump() if isinstance(result, BaseModel) else result

    async def all_outcomes():
        return {model: {task.__name__: await outcome(task, model) for task in tasks} for model in sys.argv[1:]}

    print(json.dumps(asyncio.run(all_outcomes())))
