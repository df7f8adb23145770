"""A small LocalAI backend on llama-cpp-python: backend.py [--as-recorded] --addr HOST:PORT

It always has the real backend's traps: zeros are taken literally, and the calls that crash that one crash this one.
Its text is right, and is sent as the tokens cut it, also inside a character. With --as-recorded it has the faults
that were seen on the real backend too.
"""

import argparse
import codecs
import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import llama_cpp
import numpy as np
from llama_cpp.llama_chat_format import Jinja2ChatFormatter

from sayback.protocols.localai.messages import METHODS, SERVICE

Reply, Code = METHODS["Predict"].response, grpc.StatusCode


class Refused(Exception):
    """Its arguments are the status and the details."""


def is_whole(data):
    """Whether bytes end on a whole character. Like llama.cpp's output parser, it throws on invalid ones."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    decoder.decode(data)
    return not decoder.getstate()[0]


class Backend:
    def __init__(self, as_recorded, abort_on):
        self.as_recorded, self.abort_on, self.llama, self.embeds = as_recorded, abort_on, None, False

    def Health(self, request):
        yield Reply(message=b"OK")

    def LoadModel(self, request):
        if self.llama or not request.NBatch:  # stricter than the real one, which survives some second loads
            signal.raise_signal(signal.SIGSEGV)
        batch = {"n_batch": request.NBatch, "n_ubatch": request.NBatch}
        threads = {"n_threads": request.Threads, "n_threads_batch": request.Threads}
        try:
            self.llama = llama_cpp.Llama(
                request.ModelFile,
                n_ctx=request.ContextSize,
                embedding=request.Embeddings,
                verbose=False,
                **batch,
                **threads,
            )
        except ValueError:
            raise Refused(Code.INTERNAL, f"Failed to load model: {request.ModelFile}") from None
        if "bert" in self.llama.metadata["general.architecture"] and not request.Embeddings:
            os.abort()
        self.embeds = request.Embeddings
        yield METHODS["LoadModel"].response(message="Loading succeeded", success=True)

    def TokenizeString(self, request):
        yield METHODS["TokenizeString"].response(tokens=self.llama.tokenize(request.Prompt.encode(), False, True))

    def Embedding(self, request):
        if not self.embeds:
            os.abort()
        if request.EmbeddingTokens and not self.as_recorded:
            raise Refused(Code.INVALID_ARGUMENT, "only text is embedded")
        count = len(self.llama.tokenize(request.Embeddings.encode()))
        if count > self.llama.n_batch:
            raise Refused(Code.INTERNAL, f"input ({count} tokens) is too large to process")
        vector = self.llama.embed(request.Embeddings, normalize=True)
        yield METHODS["Embedding"].response(embeddings=vector, prompt_tokens=0 if self.as_recorded else count)

    def Predict(self, request):
        *pieces, last = self._generate(request, streamed=False)
        entries = [entry for piece in pieces if piece.logprobs for entry in json.loads(piece.logprobs)["content"]]
        last.message = b"".join(piece.message for piece in pieces)
        last.logprobs = json.dumps({"content": entries}).encode() if entries else b""
        yield last

    def PredictStream(self, request):
        try:
            yield from self._generate(request, streamed=True)
        except Refused as refusal:
            if self.as_recorded and refusal.args[0] is Code.INTERNAL:
                yield Reply(message=refusal.args[1].encode())
            raise

    def _generate(self, request, streamed):
        """A reply for each token, and a last one with the counts."""
        if self.embeds:
            raise Refused(Code.INVALID_ARGUMENT, "Embedding is not supported in Predict mode")
        if self.abort_on in request.StopPrompts:
            os.abort()
        if request.Tools:
            raise Refused(Code.INVALID_ARGUMENT, "this backend parses no tool calls")
        chat = request.UseTokenizerTemplate and request.Messages
        prompt = self.llama.tokenize((self._rendered(request) if chat else request.Prompt).encode(), True, True)
        if (room := self.llama.n_ctx() - len(prompt)) <= 0:
            raise Refused(Code.INTERNAL, f"request ({len(prompt)} tokens) exceeds the available context size")
        limit = min(request.Tokens, room) if request.Tokens > 0 else room
        stops, held, ended = [stop.encode() for stop in request.StopPrompts], b"", False
        yield Reply()
        for count, token in enumerate(self._tokens(prompt, request), 1):
            if ended := self._ends(token):
                break
            held += self.llama.detokenize([token])
            logprobs = self._logprobs(token, request.Logprobs) if request.Logprobs else b""
            found = [held.index(stop) for stop in stops if stop in held]
            starts = (at for at in range(len(held)) if any(stop.startswith(held[at:]) for stop in stops))
            free = min(found) if found else next(starts, len(held))
            if self.as_recorded and not found and (not is_whole(held) or free < len(held)):
                free = 0
            yield Reply(message=held[:free], logprobs=logprobs)
            held = b"" if found else held[free:]
            if found or count == limit:
                break
        if self.as_recorded:
            held = held.decode(errors="ignore").encode() if ended or not streamed else b""
        yield Reply(message=held)
        yield Reply() if self.as_recorded and streamed and not chat else Reply(tokens=count, prompt_tokens=len(prompt))

    def _rendered(self, request):
        messages = [{"role": each.role, "content": each.content} for each in request.Messages]
        return Jinja2ChatFormatter(self.llama.metadata["tokenizer.chat_template"], "", "")(messages=messages).prompt

    def _ends(self, token):
        return llama_cpp.llama_vocab_is_eog(llama_cpp.llama_model_get_vocab(self.llama.model), token)

    def _tokens(self, prompt, request):
        bias = np.zeros(self.llama.n_vocab(), np.float32)
        for token, value in json.loads(request.LogitBias or "{}").items():
            bias[int(token)] = value
        if request.IgnoreEOS:
            bias[[token for token in range(len(bias)) if self._ends(token)]] = -np.inf
        self.llama.set_seed(request.Seed % 2**32)
        self.llama.last_n_tokens_size = request.Repeat
        return self.llama.generate(
            prompt,
            temp=request.Temperature,
            top_k=request.TopK,
            top_p=request.TopP,
            min_p=request.MinP,
            typical_p=request.TypicalP,
            repeat_penalty=request.Penalty,
            frequency_penalty=request.FrequencyPenalty,
            presence_penalty=request.PresencePenalty,
            logits_processor=llama_cpp.LogitsProcessorList([lambda _, logits: logits + bias]) if bias.any() else None,
        )

    def _logprobs(self, token, alternatives):
        logits = np.array(llama_cpp.llama_get_logits_ith(self.llama.ctx, -1)[: self.llama.n_vocab()])
        logprobs = logits - np.logaddexp.reduce(logits)

        def entry(number):
            data = self.llama.detokenize([number])
            text = data.decode(errors="strict" if self.as_recorded and number == token else "replace")
            return {"token": text, "bytes": list(data), "logprob": logprobs[number]}

        top = [entry(number) for number in np.argsort(-logprobs)[:alternatives].tolist()]
        return json.dumps({"content": [{**entry(token), "top_logprobs": top}]}).encode()


def handler(backend, method, slot):
    def serve(request, context):
        token = os.environ.get("LOCALAI_GRPC_AUTH_TOKEN")
        if token and ("authorization", f"Bearer {token}") not in context.invocation_metadata():
            context.abort(Code.UNAUTHENTICATED, "invalid token")
        if not backend.llama and method.name not in ("Health", "LoadModel"):
            context.abort(Code.FAILED_PRECONDITION, "Model not loaded")
        try:
            with slot:
                yield from getattr(backend, method.name)(request)
        except Refused as refusal:
            context.abort(*refusal.args)
        except UnicodeError:
            context.abort(Code.UNKNOWN, "Unexpected error in RPC handling")

    codec = (method.request.FromString, method.response.SerializeToString)
    if method.streams:
        return grpc.unary_stream_rpc_method_handler(serve, *codec)
    return grpc.unary_unary_rpc_method_handler(lambda *call: [*serve(*call)].pop(), *codec)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--addr", required=True)
    parser.add_argument("--as-recorded", action="store_true")
    parser.add_argument("--abort-on", metavar="STOP_STRING")
    options = parser.parse_args()
    backend, slot = Backend(options.as_recorded, options.abort_on), threading.Lock()
    handlers = {name: handler(backend, method, slot) for name, method in METHODS.items()}
    server = grpc.server(ThreadPoolExecutor(16), [grpc.method_handlers_generic_handler(SERVICE, handlers)])
    server.add_insecure_port(options.addr)
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main()
