"""The suites `interface` and `library`, on real builds of libllama, with planted faults and with their own."""

import importlib.util
import json
import re
import shutil
import subprocess
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

import engines
from command import sayback
from judging import cases_for, judge_of
from sayback import Settings
from sayback.adapters.libllama.headers import Headers
from sayback.checks.catalogue import check_id
from sayback.engine.session import Session
from sayback.results.ids import matches
from sayback.targets.resolve import resolve
from tampering import Tampered

pytestmark = pytest.mark.engine
PAGE = Path(__file__).parents[2] / "docs" / "libllama.md"


def libllama(build=9222):
    return engines.installed("libllama", build)


def prefix(build=9222):
    return Path(libllama(build).partition(":")[2])


class Miscalling:
    """The client of a library in which some functions get other arguments, or are other functions."""

    def __init__(self, client, faults):
        self.client, self.faults, self.offer = client, faults, client.offer

    def send(self, request):
        fields = dict(request.fields)
        if fault := self.faults.get(fields.get("function")):
            changes = fault(fields["arguments"]) if callable(fault) else dict(fault)
            fields["function"] = changes.pop("function", fields["function"])
            fields["arguments"] = fields["arguments"] | changes
        return self.client.send(replace(request, fields=fields))


def judged(*patterns, faults=None, **settings):
    resolved = resolve(Settings(libllama(), all=True, **settings))
    cases = [case for case in cases_for(resolved.settings) if any(matches(each, case.id) for each in patterns)]
    assert cases, patterns
    with closing(resolved.open()) as opened:
        target = Tampered(opened, engine=lambda engine: replace(engine, client=Miscalling(engine.client, faults or {})))
        return list(map(judge_of(Session(target, resolved.settings, resolved.store())), cases))


def another_seed():
    seeds = iter(range(99))
    return lambda arguments: {"seed": next(seeds)}


def valid(arguments):
    fields = arguments["batch"]["fields"]
    return {"batch": {"fields": fields | {"pos": [9]} if fields["pos"] == [12] else fields}}


def other_tokens(arguments):
    fields = arguments["batch"]["fields"]
    return {"batch": {"fields": fields | {"token": fields["token"][::-1]}}}


def all_logits(arguments):
    fields = arguments["batch"]["fields"]
    return {"batch": {"fields": fields | {"logits": [1] * fields["n_tokens"]}}}


NO_EFFECT = {"llama_memory_seq_rm": {"p0": 500, "p1": 501}}
PLANTED = {
    "library/text_comes_back_from_its_ids/plain": {"llama_tokenize": {"add_special": False}},
    "library/control_token_can_be_taken_as_text": {"llama_tokenize": {"parse_special": True}},
    "library/short_buffer_tells_the_size/tokenize": {"llama_tokenize": {"n_tokens_max": 3}},
    "library/batch_gives_the_logits_that_it_asks_for": {"llama_decode": other_tokens},
    "library/row_that_asked_for_no_logits_is_null": {"llama_decode": all_logits},
    "library/invalid_batch_is_refused/gap": {"llama_decode": valid},
    "library/full_context_is_reported": {"llama_n_ctx": {"function": "llama_n_seq_max"}},
    "library/sampler_leaves_its_candidates/top-k": {"llama_sampler_init_top_k": {"k": 3}},
    "library/penalties_count_accepted_tokens": {"llama_sampler_init_penalties": {"penalty_last_n": 1}},
    "library/chain_selects_a_token": {"llama_sampler_init_logit_bias": {"n_logit_bias": 0}},
    "library/seed_repeats_its_draws": {"llama_sampler_init_dist": another_seed()},
    "library/grammar_bars_other_tokens": {"llama_sampler_init_grammar": {"grammar_str": "root ::= [a-z]"}},
    "library/chatml_is_rendered": {"llama_chat_apply_template": {"add_ass": False}},
    "library/picture_becomes_a_chunk": {"mtmd_input_chunks_get": {"idx": 0}},
    "library/removed_end_is_gone/mini-llama": NO_EFFECT,
    "library/removed_middle_has_an_effect/mini-llama": NO_EFFECT,
    "library/whole_sequence_is_removed/own/mini-llama": NO_EFFECT,
    "library/copied_sequence_goes_its_own_way/unified/mini-llama": {"llama_memory_seq_cp": {"p0": 4}},
    "library/kept_sequence_is_the_only_one/mini-llama": {"llama_memory_seq_keep": {"seq_id": 0}},
    "library/shifted_sequence_goes_on/mini-llama": {"llama_memory_seq_add": {"delta": -6}},
    "library/saved_state_goes_on/sequence/mini-llama": {"llama_state_seq_set_data": {"size": 20}},
    "library/state_that_is_cut_short_is_refused/file/mini-llama": {
        "llama_state_load_file": {"function": "llama_supports_mmap"}
    },
}
FOUND = (  # in 9222
    "library/any_bytes_can_be_tokenized/beyond-unicode",
    "library/whole_sequence_is_removed/minus-two/mini-llama",
    "library/removed_middle_has_an_effect/mini-mamba",
)


def patterns(name):
    return f"{name}/call", f"{name}/*/call"


@pytest.mark.parametrize("name", PLANTED)
def test_planted_fault_is_caught(name):
    assert {result.outcome for result in judged(*patterns(name), faults=PLANTED[name])} == {"fail"}


def test_each_passes_without_its_fault_and_those_of_the_build_are_found():
    assert {each.outcome for each in judged(*(one for name in PLANTED for one in patterns(name)))} == {"pass"}
    assert {each.outcome for each in judged(*(f"{name}/call" for name in FOUND))} == {"fail"}


def test_every_check_can_fail():
    cases = [case for case in cases_for(Settings(all=True)) if case.suite == "library"]
    checks = {check_id(case.function) for case in cases if case.check.level != "observed"}
    assert checks == {"/".join(name.split("/")[:2]) for name in (*PLANTED, *FOUND)}


def test_documented_binding_fits_and_a_stale_one_does_not(tmp_path):
    text = re.search(r"(?s)```json\n(.*?)```", PAGE.read_text(encoding="utf-8"))[1]
    for name, own, outcome in (("right", text, "pass"), ("stale", text.replace('"size": 8', '"size": 4'), "fail")):
        (path := tmp_path / f"{name}.json").write_text(own)
        (result,) = judged("interface/binding_fits_the_library", bindings=(str(path),))
        assert result.outcome == outcome
    assert "reaches 4 bytes past your struct" in result.message


def test_binding_in_other_names_than_the_headers_gives_no_verdict(tmp_path):
    declared = {"functions": {"LlamaFree": ["void", "ptr"]}, "structs": {"LlamaBatch": {"size": 4, "fields": {}}}}
    (path := tmp_path / "binding.json").write_text(json.dumps(declared))
    (result,) = judged("interface/structs_are_as_before", bindings=(str(path),))
    assert (result.outcome, "has none of its functions and structs" in result.message) == ("error", True)


def gate(old, new, tmp_path, *options):
    """Its exit status, and the messages of its regressions by check."""
    done = sayback("gate", old, new, *options, "--json", tmp_path / "gate.json")
    found = json.loads((tmp_path / "gate.json").read_text())
    results = [each["new"] for each in found["regressions"]]
    return done.returncode, {each["id"].split("/")[1]: f"{each.get('message')} {each['observed']}" for each in results}


def test_bump_that_breaks_a_binding_is_red_until_the_binding_follows(tmp_path):
    options = ("--suite", "interface", "--suite", "library", "-k", "interface or saved_state_goes_on and mini-llama")
    status, found = gate(libllama(7880), libllama(), tmp_path, *options)
    assert status == 1
    assert "its default function writes 8 bytes past your struct" in found["structs_are_as_before"]
    assert "`llama_set_adapter_lora`" in found["functions_are_as_before"]
    assert "saved sessions are lost" in found["saved_state_goes_on"]
    structs = Headers(prefix() / "include").structs()
    (binding := tmp_path / "binding.json").write_text(json.dumps({"structs": structs}))
    assert gate(libllama(7880), libllama(), tmp_path, "--suite", "interface", "--binding", binding) == (0, {})
    status, found = gate(libllama(), libllama(7880), tmp_path, "--suite", "interface", "--binding", binding)
    assert (status, list(found)) == (1, ["binding_fits_the_library"])


def test_mismatch_with_both_sides_hides_no_new_one(tmp_path):
    functions = {"llama_never": ["void"], "llama_free": ["void", "ptr"]}
    functions |= {"llama_clear_adapter_lora": ["void", "ptr"]}
    (binding := tmp_path / "binding.json").write_text(json.dumps({"functions": functions}))
    status, found = gate(libllama(7880), libllama(), tmp_path, "--suite", "interface", "--binding", binding)
    assert (status, "llama_clear_adapter_lora" in found["binding_has_no_new_mismatch"]) == (1, True)


def test_other_value_of_a_constant_blocks(tmp_path):
    shutil.copytree(prefix() / "include", tmp_path / "new" / "include", ignore=shutil.ignore_patterns("*[!h]"))
    (tmp_path / "new" / "lib").symlink_to(prefix() / "lib")
    header = tmp_path / "new" / "include" / "llama.h"
    header.write_text(re.sub(r"(LLAMA_POOLING_TYPE_RANK *=) 4", r"\1 5", header.read_text()))
    status, found = gate(libllama(), f"libllama:{tmp_path / 'new'}", tmp_path, "--suite", "interface")
    assert (status, "`LLAMA_POOLING_TYPE_RANK` was 4, and is 5" in found["values_are_as_before"]) == (1, True)

    header.write_text("struct {")
    assert "cannot be read" in sayback("run", f"libllama:{tmp_path / 'new'}", "--suite", "interface").output
    header.unlink()
    done = sayback("run", f"libllama:{tmp_path / 'new'}", "--suite", "interface")
    assert (done.returncode, "llama.h" in done.output) == (3, True)


def test_flags_that_are_gone_are_shown_and_a_refused_one_blocks(tmp_path):
    old, new = engines.llama_server(7880), engines.llama_server(9222)
    done = sayback("gate", old, new, "--suite", "interface", "-v")
    assert (done.returncode, "--draft-max" in done.output) == (0, True), done.output
    done = sayback("gate", old, new, "-k", "end_token_mid_reply", "--engine-args=--draft-max 4")
    assert (done.returncode, "refuses --draft-max, which OLD took" in " ".join(done.output.split())) == (1, True)


@pytest.mark.heavy
def test_c_compiler_confirms_the_layouts(tmp_path):
    for build in (6441, 9222):
        headers = Headers(prefix(build) / "include")
        spelled = {name: name for name in headers.ffi.list_types()[0]}
        claims = [f"{name} == {value}" for name, value in headers.constants().items()]
        for name, struct in headers.structs().items():
            kind = spelled.get(name, f"struct {name}")
            claims.append(f"sizeof({kind}) == {struct['size']}")
            claims += [f"offsetof({kind}, {field}) == {offset}" for field, (offset, _) in struct["fields"].items()]
        lines = ['#include "llama.h"', '#include "mtmd.h"', '#include "mtmd-helper.h"']
        lines += [f'_Static_assert({claim}, "{claim}");' for claim in claims]
        (tmp_path / "claims.c").write_text("\n".join(lines))
        assert len(claims) > 250
        subprocess.run(["cc", "-fsyntax-only", f"-I{prefix(build) / 'include'}", tmp_path / "claims.c"], check=True)


@pytest.mark.heavy
def test_bump_that_changes_nothing_is_green_with_the_miniatures_and_vectors(tmp_path):
    suites = ("architectures", "embeddings", "library", "interface")
    options = (*(f"--suite={suite}" for suite in suites), "-k", "not derived_ and (not mini- or llama or mamba)")
    assert gate(libllama(6402), libllama(6441), tmp_path, *options) == (0, {})
    results = json.loads((tmp_path / "gate.json").read_text())["reports"]["new"]["results"]
    assert set(suites) <= {each["id"].partition("/")[0] for each in results if each["outcome"] == "pass"}
    assert [each["id"] for each in results if each["outcome"] == "error"] == []


@pytest.mark.heavy
def test_mismatches_of_llama_cpp_python_are_found(tmp_path):
    engines.binding()
    package = Path(importlib.util.find_spec("llama_cpp").origin).parent
    options = ("--suite", "interface", "--binding", package / "llama_cpp.py", "--json", tmp_path / "run.json")
    assert sayback("run", f"libllama:{package.parent}", *options).returncode == 1
    (failed,) = [
        each for each in json.loads((tmp_path / "run.json").read_text())["results"] if each["outcome"] == "fail"
    ]
    assert [re.search("`(.*?)`", line)[1] for line in failed["message"].splitlines()] == [
        "llama_opt_params",
        "GGML_TYPE_COUNT",
        "LLAMA_SESSION_VERSION",
        "LLAMA_STATE_SEQ_VERSION",
    ]
