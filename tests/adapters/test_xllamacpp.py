"""xllamacpp as llama-server."""

import json
import shlex
import subprocess
from contextlib import closing

import httpx
import pytest

import engines
from judging import cases_under, judging
from sayback import Settings, build, load_spec
from sayback.paths import ADAPTERS
from sayback.targets.resolve import resolve

pytestmark = pytest.mark.engine
ADAPTER = ADAPTERS / "xllamacpp_server.py"


def python(*arguments, **options):
    return subprocess.run(
        [engines.xllamacpp().partition(":")[2], *arguments], capture_output=True, text=True, **options
    )


def test_it_has_the_faults_and_the_fixes_of_its_build():
    expected = {
        "control/script_comes_back/chat-stream": "pass",
        "tools/call_is_parsed/chat": "pass",
        "embeddings/golden_vector/cjk-short/embeddings": "pass",
        "utf8/valid_text_survives_invalid_bytes/never-valid/chat": "pass",
        "stop/held_prefix_is_released_at_the_budget/chat-stream": "fail",
    }
    with judging(Settings(engines.xllamacpp())) as judge:
        assert {name: judge(*cases_under(name)).outcome for name in expected} == expected


def test_server_has_llama_servers_defaults_and_routes_and_takes_its_flags(tmp_path):
    (tmp_path / "mine.jinja").write_text("{% for m in messages %}<{{ m.content }}>{% endfor %}")
    flags = f"--chat-template-file {tmp_path / 'mine.jinja'} --slot-save-path {tmp_path} --api-key the-only-key"
    with closing(resolve(Settings(engines.xllamacpp(), engine_args=flags)).open()) as target:
        engine = target.load(build(load_spec("echo"), tmp_path / "echo.gguf"))
        base, chat = engine.client.address.base.removesuffix("/v1"), {"messages": [{"role": "user", "content": "a"}]}
        with httpx.Client(base_url=base, headers={"Authorization": "Bearer the-only-key"}, trust_env=False) as client:
            assert [slot["n_ctx"] for slot in client.get("/slots").json()] == [4096] * 4
            assert client.post("/apply-template", json=chat).json() == {"prompt": "<a>"}
            assert client.post("/v1/messages", json=chat | {"max_tokens": 1}).json()["type"] == "message"
            client.post("/slots/0?action=save", json={"filename": "saved"}).raise_for_status()
            assert client.get("/slots", headers={"Authorization": "Bearer other"}).status_code == 401
    assert (engine.version.split()[0], (tmp_path / "saved").exists()) == ("11549", True)


# What llama.cpp's own parser makes of each flag at this build.
FLAGS = {
    "-t 3": "{p.cpuparams_batch.n_threads, p.speculative.draft.cpuparams.n_threads} == {3}",
    "-fa off -np 2 --ctx_size 64": "(p.flash_attn_type, p.n_parallel, p.n_ctx) == (0, 2, 64)",
    "-ub 8 -b 16 --rope-freq-base 5e5": "(p.n_ubatch, p.n_batch, p.rope_freq_base) == (8, 16, 5e5)",
    "-ctk q8_0 -ctv bf16": "(p.cache_type_k.name, p.cache_type_v.name) == ('GGML_TYPE_Q8_0', 'GGML_TYPE_BF16')",
    "-ngl all --device none": "(p.n_gpu_layers, p.main_gpu, p.split_mode) == (-2, -1, 0)",
    "--rope-scale 4 --rope-scaling yarn": "(p.rope_freq_scale, p.rope_scaling_type) == (0.25, 2)",
    "-md d --spec-type draft-simple": "(p.speculative.draft.mparams.path, p.speculative.types) == ('d', [0, 1])",
    "--lora a --lora-scaled c:0.5": "[(a.path, a.scale) for a in p.lora_adapters] == [('a', 1), ('c', 0.5)]",
    "--reranking": "(p.embedding, p.pooling_type) == (True, 4)",
    "--temp 0.5": "(p.sampling.temp, p.sampling.user_sampling_config) == (0.5, 64)",
    "-rea off": "p.default_template_kwargs == {'enable_thinking': 'false', 'preserve_reasoning': 'true'}",
    "--cache-reuse 4 --context-shift": "(p.n_cache_reuse, p.ctx_shift) == (4, True)",
    "--swa-full -sp": "p.swa_full and p.special",
}


def test_flags_reach_the_parameters():
    program = "import json, sys, xllamacpp_server as s\nfor words, claim in json.load(sys.stdin):\n"
    program += "    print(eval(claim, {'p': s.params_for(words)}))"
    given = json.dumps([(shlex.split(flags), claim) for flags, claim in FLAGS.items()])
    done = python("-B", "-c", program, input=given, cwd=ADAPTERS)
    assert dict(zip(FLAGS, done.stdout.split(), strict=False)) == dict.fromkeys(FLAGS, "True"), done.stderr


def test_help_lists_the_flags_that_this_wheel_has():
    words = set(python(ADAPTER, "--help").stdout.replace(",", " ").split())
    assert {"-fa", "[on|off|auto]", "--mmproj", "--pooling", "--reasoning-format", "--spec-draft-n-max"} <= words
    assert "--no-mmap" not in words


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-cmoe", "-cmoe: this is not one of the flags"),
        ("-ub", "-ub: it needs a value"),
        ("-fa 2", "the choices are on, off, auto"),
        ("--device CUDA0", "the choices are none"),
        ("--no-mmap", "has no such setting"),
        ("--chat-template-file absent", "No such file"),
    ],
)
def test_flag_that_cannot_be_honoured_is_refused(flags, words):
    done = python(ADAPTER, *flags.split())
    assert (done.returncode, words in done.stderr, "Traceback" in done.stderr) == (1, True, False), done.stderr
