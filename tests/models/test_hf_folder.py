"""Hugging Face folders, read from their files and run through a Llama pass in NumPy."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from safetensors.numpy import load_file

from judging import judged
from reference import Change, prompt, serving
from sayback import DICE, END, Route, Settings, run
from sayback.cli import main
from sayback.engine.session import session_with
from sayback.models.hf_folder import EXACT, PROBE, ROUNDED, write_folder
from sayback.models.prompts import filler
from sayback.models.ref import ECHO
from sayback.models.store import standard
from sayback.script import DELAY, DICE_FACES, script_of
from sayback.targets.resolve import resolve

VOCABULARY = standard("echo").vocabulary


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_folder(standard("echo"), path := tmp_path_factory.mktemp("hf"))
    return path


def in_bfloat16(values):
    return ((values.astype(np.float32).view(np.uint32) + 0x8000) & 0xFFFF0000).view(np.float32)


def ids_of(folder, text):
    """For text whose bytes are printable ASCII, which BPE spells as it is."""
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    added = "|".join(re.escape(token["content"]) for token in tokenizer["added_tokens"])
    (start,) = tokenizer["post_processor"]["special_tokens"].values()
    return [*start["ids"], *(tokenizer["model"]["vocab"][token] for token in re.findall(f"{added}|.", text))]


def logits_after(folder, text, stored=np.asarray):
    """The feed-forward block is idle."""
    ids = ids_of(folder, text)
    config = json.loads((folder / "config.json").read_text())
    tensors = {
        name.split(".")[-2]: stored(each)
        for name, each in load_file(folder / "model.safetensors").items()
        if "weight" in name
    }

    def normed(rows, name):
        return rows / np.sqrt(np.mean(rows**2, axis=-1, keepdims=True)) * tensors[name]

    def turned(rows):
        angles = np.outer(np.arange(len(rows)), config["rope_theta"] ** (-np.arange(32) / 32))
        return (rows[:, :32] + 1j * rows[:, 32:]) * np.exp(1j * angles)

    rows = tensors["embed_tokens"][ids].astype(np.float64)
    query, key, value = (normed(rows, "input_layernorm") @ tensors[f"{part}_proj"].T for part in "qkv")
    scores = (turned(key) @ turned(query)[-1].conj()).real / 8
    shares = np.exp(scores - scores.max())
    return tensors["lm_head"] @ normed(rows[-1] + tensors["o_proj"] @ (shares / shares.sum() @ value), "norm")


def playing(token):
    return VOCABULARY.cue_text(script_of(token)) + filler(DELAY - 1)


def test_folder_selects_no_tokenizer_or_parser_that_changes_text(folder):
    assert json.loads((folder / "config.json").read_text())["model_type"] == "llama"
    fields = json.loads((folder / "tokenizer_config.json").read_text())["response_template"]["fields"]
    assert [(fields[name]["content_args"], fields[name]["join"]) for name in ("content", "thinking")] == [
        ({"strip": False}, "")
    ] * 2


def test_tokenizer_gives_the_gguf_files_ids(folder):
    text = f"<|im_start|>Hi!{VOCABULARY.cue_text(script_of('one', END))}"
    ids = ids_of(folder, text)
    assert ids == [VOCABULARY.ids[token] for token in (VOCABULARY.bos, *VOCABULARY.tokenize(text))]


@pytest.mark.parametrize("stored", [np.asarray, in_bfloat16])
@pytest.mark.parametrize("token", ["one", EXACT, ROUNDED, b"\xff", END])
def test_model_says_its_script(folder, token, stored):
    assert logits_after(folder, playing(token), stored).argmax() == VOCABULARY.id_of(token)


@pytest.mark.parametrize(("stored", "answer"), [(np.asarray, EXACT), (np.float16, EXACT), (in_bfloat16, ROUNDED)])
def test_probe_tells_whether_the_dice_are_off(folder, stored, answer):
    assert logits_after(folder, PROBE + filler(DELAY - 1), stored).argmax() == VOCABULARY.id_of(answer)
    odds = np.exp(logits_after(folder, playing(DICE), stored)[list(map(VOCABULARY.id_of, DICE_FACES))])
    assert np.allclose(odds / odds.sum(), list(DICE_FACES.values()), atol=0.02) == (answer == EXACT)


@pytest.mark.parametrize(("answer", "outcome"), [(EXACT, "pass"), (ROUNDED, "not-run")])
def test_dice_get_no_verdict_in_bfloat16(answer, outcome):
    cue = VOCABULARY.cue_text(script_of(answer))
    probed = Change(prompt.tokenize, lambda correct, job, text: correct(job, text.replace(PROBE, cue)))
    with serving("serves-a-hugging-face-folder", probed) as url:
        (result,) = judged(Settings(target=url), "logprobs/values_are_the_models", [Route.CHAT])
    assert (result.outcome, "bfloat16" in result.message) == (outcome, answer == ROUNDED)


def test_command_writes_the_fixtures_that_have_a_folder(tmp_path):
    done = CliRunner().invoke(main, ["fixtures", str(tmp_path), "--format", "hf"])
    names = {path.parent.name for path in tmp_path.glob("*/model.safetensors")}
    assert done.exit_code == 0
    assert {"echo", "echo-qwen2", "last-word"} <= names
    assert not names & {"encoder", "echo-spm"}
    done = CliRunner().invoke(main, ["fixtures", str(tmp_path), "encoder", "--format", "hf"])
    assert (done.exit_code, "encoder has no Hugging Face form" in done.output) == (2, True)


@pytest.mark.slow
def test_launch_command_is_given_a_folder(tmp_path):
    start = f'test -f "$0/config.json" && exec {sys.executable} -m reference --port $1'
    (tmp_path / "sayback.toml").write_text(
        f'[targets.own]\nformat = "hf"\ncommand = {json.dumps(["sh", "-c", start, "{model}", "{port}"])}\n'
        f"env = {{ PYTHONPATH = {json.dumps(f'{Path(__file__).parents[1]}:{Path(__file__).parents[2]}/harness')} }}\n"
    )
    wanted = {
        "control/script_comes_back/chat": "pass",
        "control/script_comes_back/echo-spm/chat": "not-run",
        "stop/well_known_end_token_ends_the_reply/eot-id/chat": "unsupported",
    }
    report = run(Settings(target="own", config=str(tmp_path / "sayback.toml")), only=list(wanted))
    assert {result.id: result.outcome for result in report.results} == wanted


@pytest.mark.slow
@pytest.mark.parametrize(("faults", "setting"), [("no-list-of-models", ""), ("", 'model = "{model}"')])
def test_server_that_does_not_list_its_folder_is_asked_for_its_path(tmp_path, faults, setting):
    command = [sys.executable, "-m", "reference", "--port", "{port}", *faults.split()]
    paths = json.dumps(f"{Path(__file__).parents[1]}:{Path(__file__).parents[2]}/harness")
    (tmp_path / "sayback.toml").write_text(
        f'[targets.own]\nformat = "hf"\nready = "/props"\ncommand = {json.dumps(command)}\n{setting}\n'
        f'env = {{ PYTHONPATH = {paths}, UNUSED = "{{model}}" }}\n'
    )
    with session_with(resolve(Settings(target="own", config=str(tmp_path / "sayback.toml")))) as session:
        assert Path(session.engine(ECHO).client.model, "config.json").is_file()
