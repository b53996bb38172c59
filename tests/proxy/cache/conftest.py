import asyncio

import pytest

from tests.proxy.cache.harness import Agent, Model, new_store, pipeline_of, unchanged
from tests.proxy.cache.slots import visitor_on  # noqa: F401


@pytest.fixture
def agent_on():
    """Makes an agent with a pipeline of its own. Options go to `pipeline_of`."""
    agents = []
    with asyncio.Runner() as runner:

        def make(sends_back=unchanged, model=None, **options):
            model = model or Model()
            pipeline = pipeline_of(model, **{"store": new_store()} | options)
            agents.append(Agent(runner, pipeline, model, sends_back))
            return agents[-1]

        yield make
        for agent in agents:
            runner.run(agent.pipeline.close())
