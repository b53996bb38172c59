"""One tool loop in each library. Each takes the proxy's address and returns the final answer."""

import asyncio
import json

QUESTION = "What is the weather in Oslo? Use the tool."
RESULT = "It is snowing."
asked = []


def get_weather(city: str) -> str:
    """Get the weather in a city.

    Args:
        city: The name of the city.
    """
    asked.append(city)
    return RESULT


SPEC = {
    "name": "get_weather",
    "description": "Get the weather in a city.",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string"}},
        "required": ["city"],
    },
}


def openai_chat(url, stream):
    from openai import OpenAI

    completions = OpenAI(base_url=f"{url}/v1", api_key="none").chat.completions
    messages = [{"role": "user", "content": QUESTION}]
    for _ in range(3):
        request = {
            "model": "local",
            "messages": messages,
            "tools": [{"type": "function", "function": SPEC}],
        }
        if stream:
            with completions.stream(**request) as events:
                message = events.get_final_completion().choices[0].message
        else:
            message = completions.create(**request).choices[0].message
        messages.append(message)
        if not message.tool_calls:
            break
        for call in message.tool_calls:
            content = get_weather(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": content})
    return message.content


def openai_responses(url, stream):
    from openai import OpenAI

    responses = OpenAI(base_url=f"{url}/v1", api_key="none").responses
    items = [{"role": "user", "content": QUESTION}]
    for _ in range(3):
        request = {"model": "local", "input": items, "tools": [{"type": "function", **SPEC}]}
        if stream:
            with responses.stream(**request) as events:
                response = events.get_final_response()
        else:
            response = responses.create(**request)
        items += response.output
        if not (calls := [item for item in response.output if item.type == "function_call"]):
            break
        for call in calls:
            output = get_weather(**json.loads(call.arguments))
            items.append(
                {"type": "function_call_output", "call_id": call.call_id, "output": output}
            )
    return response.output_text


def anthropic(url, stream):
    from anthropic import Anthropic, beta_tool

    runner = Anthropic(base_url=url, api_key="none").beta.messages.tool_runner(
        model="local",
        max_tokens=512,
        tools=[beta_tool(get_weather)],
        messages=[{"role": "user", "content": QUESTION}],
        stream=stream,
        max_iterations=3,
    )
    return runner.until_done().content[0].text


def openai_agents(url, stream, **options):
    from agents import Agent, OpenAIResponsesModel, Runner, function_tool, set_tracing_disabled
    from openai import AsyncOpenAI

    set_tracing_disabled(True)

    async def run():
        model = OpenAIResponsesModel("local", AsyncOpenAI(base_url=f"{url}/v1", api_key="none"))
        agent = Agent("assistant", model=model, tools=[function_tool(get_weather)])
        if not stream:
            return (await Runner.run(agent, QUESTION, **options)).final_output
        result = Runner.run_streamed(agent, QUESTION, **options)
        async for _ in result.stream_events():
            pass
        return result.final_output

    return asyncio.run(run())


def pydantic_ai(url, stream):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def run():
        provider = OpenAIProvider(base_url=f"{url}/v1", api_key="none")
        agent = Agent(OpenAIResponsesModel("local", provider=provider), tools=[get_weather])
        if not stream:
            return (await agent.run(QUESTION)).output
        async with agent.run_stream(QUESTION) as result:
            return await result.get_output()

    return asyncio.run(run())


def langchain(url, stream):
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    weather = tool(get_weather)
    model = ChatOpenAI(base_url=f"{url}/v1", api_key="none", model="local", streaming=stream)
    messages = [("user", QUESTION)]
    for _ in range(3):
        messages.append(reply := model.bind_tools([weather]).invoke(messages))
        if not reply.tool_calls:
            break
        messages += [weather.invoke(call) for call in reply.tool_calls]
    return reply.content


def ollama_package(url, stream, model="local", **fields):
    import ollama

    client = ollama.Client(url)
    messages = [{"role": "user", "content": QUESTION}]
    for _ in range(3):
        reply = client.chat(model, messages, tools=[get_weather], stream=stream, **fields)
        pieces = [record.message for record in (reply if stream else [reply])]
        text = "".join(piece.content for piece in pieces)
        calls = [call for piece in pieces for call in piece.tool_calls or ()]
        messages.append({"role": "assistant", "content": text, "tool_calls": calls})
        if not calls:
            break
        for call in calls:  # with no id and no name, as Home Assistant and n8n send them
            messages.append({"role": "tool", "content": get_weather(**call.function.arguments)})
    return text


def langchain_ollama(url, stream, model="local", **fields):
    from langchain_core.tools import tool
    from langchain_ollama import ChatOllama

    weather = tool(get_weather)
    chat = ChatOllama(base_url=url, model=model, **fields).bind_tools([weather])
    messages = [("user", QUESTION)]
    for _ in range(3):
        messages.append(reply := chat.invoke(messages, stream=stream))
        if not reply.tool_calls:
            break
        messages += [weather.invoke(call) for call in reply.tool_calls]
    return reply.content


def autogen(url, stream):
    from autogen_agentchat.agents import AssistantAgent
    from autogen_agentchat.teams import RoundRobinGroupChat
    from autogen_ext.models.openai import OpenAIChatCompletionClient

    async def run():
        info = {"function_calling": True, "json_output": True, "structured_output": True}
        info |= {"vision": False, "family": "unknown"}
        model = OpenAIChatCompletionClient(
            model="local", base_url=f"{url}/v1", api_key="none", model_info=info
        )
        scout = AssistantAgent("scout", model, tools=[get_weather], model_client_stream=stream)
        writer = AssistantAgent(
            "writer", model, system_message="Report the weather.", model_client_stream=stream
        )
        result = await RoundRobinGroupChat([scout, writer], max_turns=2).run(task=QUESTION)
        await model.close()
        return result.messages[-1].content

    return asyncio.run(run())


def smolagents(url, stream):
    from smolagents import OpenAIModel, ToolCallingAgent, tool

    model = OpenAIModel("local", api_base=f"{url}/v1", api_key="none")
    agent = ToolCallingAgent(
        [tool(get_weather)], model, stream_outputs=stream, max_steps=3, verbosity_level=-1
    )
    return str(agent.run(QUESTION))


def llama_index(url, stream):
    from llama_index.core.agent.workflow import FunctionAgent
    from llama_index.llms.openai_like import OpenAILike

    async def run():
        model = OpenAILike(
            model="local",
            api_base=f"{url}/v1",
            api_key="none",
            is_chat_model=True,
            is_function_calling_model=True,
        )
        return str(
            await FunctionAgent(tools=[get_weather], llm=model, streaming=stream).run(QUESTION)
        )

    return asyncio.run(run())


LOOPS = [
    openai_chat,
    openai_responses,
    anthropic,
    openai_agents,
    pydantic_ai,
    langchain,
    ollama_package,
    langchain_ollama,
    autogen,
    smolagents,
    llama_index,
]
