// One tool loop in the Vercel AI SDK's default OpenAI provider, which speaks Responses.
// Arguments: the proxy's address, "whole" or "streamed", and the provider's options as JSON.
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [url, mode, options] = process.argv.slice(2);
const request = {
  model: createOpenAI({ baseURL: `${url}/v1`, apiKey: "none" })("local"),
  prompt: "What is the weather in Oslo?",
  tools: {
    get_weather: tool({
      inputSchema: z.object({ city: z.string() }),
      execute: ({ city }) => `It is snowing in ${city}.`,
    }),
  },
  stopWhen: stepCountIs(3),
  providerOptions: { openai: JSON.parse(options) },
};
const result = mode === "streamed" ? streamText(request) : await generateText(request);
console.log(await result.text);
