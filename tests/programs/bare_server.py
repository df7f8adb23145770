"""A bare server on llama-cpp-python: bare_server.py MODEL PORT [FAULT]

It takes {"prompt": TEXT} and sends each token's bytes as a chunk. It has no usage, stop strings or token limit.
"""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import llama_cpp

MODEL, PORT, FAULT = (*sys.argv[1:], "")[:3]
llama = llama_cpp.Llama(MODEL, n_ctx=4096, n_threads=1, n_threads_batch=1, verbose=False)
vocabulary = llama_cpp.llama_model_get_vocab(llama.model)


def pieces(prompt):
    for token in llama.generate(prompt, temp=0):
        ends = token == llama.token_eos() if FAULT == "eos-only" else llama_cpp.llama_vocab_is_eog(vocabulary, token)
        if ends or llama.n_tokens >= llama.n_ctx():
            return
        piece = llama.detokenize([token])
        if FAULT == "aborts" and piece == b"\xff":
            os.abort()
        yield piece.decode(errors="replace").encode() if FAULT == "decodes-each-token" else piece


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        text = json.loads(self.rfile.read(int(self.headers["Content-Length"]))).get("prompt")
        if self.path != "/generate" or text is None:
            return self.send_error(404 if text else 400)
        prompt = llama.tokenize(text.encode(), special=True)
        if len(prompt) >= llama.n_ctx():
            return self.send_error(413)
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for piece in filter(None, pieces(prompt)):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        return self.wfile.write(b"0\r\n\r\n")


HTTPServer(("127.0.0.1", int(PORT)), Handler).serve_forever()
