// The adapter for node-llama-cpp 3: node node_llama_cpp.mjs [FOLDER]
// FOLDER is a project that has the package installed. The default is the current folder.
import { randomInt } from "node:crypto";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const GENERATION = ["completion", "completion-stream", "chat", "chat-stream"];
const FIELDS = [
  "max_tokens", "stop", "temperature", "top_p", "top_k", "min_p", "seed", "logit_bias",
  "repeat_penalty", "frequency_penalty", "presence_penalty", "response_format",
];
const FEATURES = ["finish_reason", "text_chunks", "hang_up", "messages", "token_ids"];

const folder = resolve(process.argv[2] ?? ".");
const send = (message) => process.stdout.write(JSON.stringify(message) + "\n");
let binding, llama, model, embedder, sequence, chatWrapper;

async function load({ path, embeddings, context }) {
  try {
    binding ??= await import(pathToFileURL(createRequire(`${folder}/`).resolve("node-llama-cpp")));
  } catch (error) {
    const hint = "Run `npm install node-llama-cpp` there, or give the adapter your project's folder.";
    return send({ error: `node-llama-cpp is not installed in ${folder} (${error.code ?? error})`, hint });
  }
  // One thread, because a tiny model gains nothing from more. Nothing is ever downloaded or compiled.
  // Apple Silicon's only prebuilt binary is Metal's. With no layers offloaded, the weights stay with the CPU there too.
  const gpu = process.platform === "darwin" && process.arch === "arm64" ? "metal" : false;
  llama ??= await binding.getLlama({ build: "never", gpu, maxThreads: 1 });
  await model?.dispose();
  model = await llama.loadModel({ modelPath: path, gpuLayers: 0 });
  const version = await binding.getModuleVersion();
  if (embeddings) {
    embedder = await model.createEmbeddingContext({ contextSize: context, batchSize: context, threads: 1 });
    return send({ ready: { routes: ["embeddings", "tokenize"], features: ["token_ids"], version } });
  }
  sequence = (await model.createContext({ contextSize: context, threads: 1 })).getSequence();
  // The checks expect the file's own template, not one of the binding's built-in ones.
  const template = model.fileInfo.metadata.tokenizer.chat_template;
  chatWrapper = template ? new binding.JinjaTemplateChatWrapper({ template, tokenizer: model.tokenizer }) : "auto";
  send({ ready: { routes: [...GENERATION, "tokenize"], features: [...FIELDS, ...FEATURES], version } });
}

// The binding's options for a request. Where its default is not the OpenAI API's, the API's is passed.
async function optionsFor(request) {
  const tokenBias = new binding.TokenBias(model.tokenizer);
  for (const [token, logit] of Object.entries(request.logit_bias ?? {})) tokenBias.set(Number(token), { logit });
  const { type, json_schema } = request.response_format ?? {};
  return {
    maxTokens: request.max_tokens ?? undefined,
    customStopTriggers: [request.stop ?? []].flat(),
    temperature: request.temperature ?? 1,
    topP: request.top_p ?? 1,
    topK: request.top_k ?? 0,
    minP: request.min_p,
    seed: request.seed ?? randomInt(2 ** 31), // its default is the clock's second, so verdicts would depend on timing
    tokenBias,
    repeatPenalty: {
      penalty: request.repeat_penalty ?? 1,
      frequencyPenalty: request.frequency_penalty,
      presencePenalty: request.presence_penalty,
    },
    grammar:
      type === "json_object" ? await llama.getGrammarFor("json")
      : type === "json_schema" ? await llama.createGrammarForJsonSchema(json_schema.schema)
      : undefined,
  };
}

// The binding reads a string as plain text. In a raw prompt, a control token's text stands for that token.
const withSpecialTokens = (text) => binding.LlamaText(new binding.SpecialTokensText(text));

async function complete({ prompt }, options, onPiece) {
  const completion = new binding.LlamaCompletion({ contextSequence: sequence });
  try {
    const input = Array.isArray(prompt) ? prompt : withSpecialTokens(prompt);
    const onTextChunk = (text) => onPiece({ text });
    const reply = await completion.generateCompletionWithMeta(input, { ...options, onTextChunk });
    return [{ text: reply.response }, reply.metadata.stopReason];
  } finally {
    completion.dispose();
  }
}

async function chat({ messages }, options, onPiece) {
  const history = messages.map(({ role, content }) =>
    role === "assistant" ? { type: "model", response: [content] } : { type: role, text: content });
  if (history.at(-1).type !== "model") history.push({ type: "model", response: [] });
  const session = new binding.LlamaChat({ contextSequence: sequence, chatWrapper });
  try {
    const onResponseChunk = ({ type, text }) => onPiece(type === "segment" ? { reasoning: text } : { text });
    const reply = await session.generateResponse(history, { ...options, onResponseChunk });
    const reasoning = reply.fullResponse.map((part) => part.text ?? "").join("");
    return [{ text: reply.response, reasoning }, reply.metadata.stopReason];
  } finally {
    session.dispose();
  }
}

async function generate(route, request, hangUpAfter) {
  const streamed = route.endsWith("-stream");
  const leaving = new AbortController();
  let pieces = 0;
  const onPiece = (piece) => {
    if (!streamed || leaving.signal.aborted) return;
    send(piece);
    if (++pieces === hangUpAfter) leaving.abort();
  };
  const options = { ...(await optionsFor(request)), signal: leaving.signal, stopOnAbortSignal: true };
  const [whole, reason] = await (route.startsWith("chat") ? chat : complete)(request, options, onPiece);
  const finish_reason = reason === "abort" ? null : reason === "maxTokens" ? "length" : "stop";
  send({ ...(streamed ? {} : whole), finish_reason, done: true });
}

async function answer({ load: wanted, route, request, hang_up_after }) {
  if (wanted) return load(wanted);
  if (route === "tokenize") return send({ tokens: model.tokenize(request.prompt, true), done: true });
  const stranger = request.messages?.find(({ role }) => !["system", "user", "assistant"].includes(role));
  if (stranger) return send({ refusal: `the binding's chat history has no role ${stranger.role}` });
  if (route !== "embeddings") return generate(route, request, hang_up_after);
  for (const input of Array.isArray(request.input[0]) ? request.input : [request.input]) {
    send({ vector: (await embedder.getEmbeddingFor(input)).vector });
  }
  send({ done: true });
}

for await (const line of createInterface({ input: process.stdin })) {
  const message = JSON.parse(line);
  try {
    await answer(message);
  } catch (error) {
    // The binding has no classes of error, so only the message tells a request that it declines from a fault.
    const declined = !message.load && /context size/i.test(error.message);
    send({ [declined ? "refusal" : "error"]: String(error) });
  }
}
await llama?.dispose();
