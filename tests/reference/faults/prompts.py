"""The prompt that the engine builds."""

import json
import unicodedata
from dataclasses import replace

from reference import options, prompt, replies
from reference.editing import ignores, without_keys
from reference.job import Refusal
from reference.planting import fault
from sayback import CHAT, COMPLETION
from sayback.sources import report

BOS_LOST = report("llama.cpp", "pull/15086")
AS_TEXT = report("llama-cpp-python", "pull/850")
PARTS = report("localai", "commit/f0d0bff2320c7a7b0a93623949c4f00fc6c61613")
TRUNCATED = report("ollama", "issues/3839")
IN_ORDER = "prompt/messages_are_rendered_in_order"


@fault(prompt.render, BOS_LOST, "control/prompt_ends_as_written")
def generation_prompt_lost(correct, job, messages):
    return correct(job, messages).removesuffix("<|im_start|>assistant\n")


@fault(prompt.tokenize, BOS_LOST, "control/prompt_ends_as_written", on=COMPLETION)
def eos_appended_to_the_prompt(correct, job, text):
    return correct(job, text + job.vocabulary.end.text)


@fault(prompt.tokenize, report("llama-cpp-python", "issues/1501"), "prompt/bos_is_not_doubled", on=CHAT)
def bos_doubled(correct, job, text):
    return correct(job, job.vocabulary.bos.text + text)


@fault(prompt.tokenize, BOS_LOST, "prompt/completion_starts_with_bos")
def bos_lost(correct, job, text):
    return correct(job, text)[1:]


@fault(prompt.render, report("llama.cpp", "pull/15326"), "prompt/prompt_is_what_was_sent")
def system_message_slipped_in(correct, job, messages):
    return correct(job, [{"role": "system", "content": "Be helpful."}, *messages])


@fault(prompt.render, TRUNCATED, f"{IN_ORDER}/system")
def system_message_dropped(correct, job, messages):
    return correct(job, [message for message in messages if message["role"] != "system"])


@fault(prompt.render, TRUNCATED, f"{IN_ORDER}/many-turns")
def only_the_last_ten_messages(correct, job, messages):
    return correct(job, messages[-10:])


@fault(prompt.content_text, PARTS, f"{IN_ORDER}/outer-white-space")
def messages_are_trimmed(correct, job, content):
    return correct(job, content).strip()


@fault(prompt.render, report("llama.cpp", "issues/27148"), "prompt/same_question_in_another_conversation")
def cache_keyed_by_the_last_message(correct, job, messages):
    return job.engine.memory.setdefault(("rendered", str(messages[-1])), correct(job, messages))


@fault(prompt.content_text, PARTS, "prompt/a_text_part_is_the_same_as_a_string")
def content_parts_rendered_as_json(correct, job, content):
    return json.dumps(content) if isinstance(content, list) else correct(job, content)


@fault(prompt.content_text, PARTS, "prompt/every_text_part_reaches_the_model")
def only_the_last_text_part(correct, job, content):
    return correct(job, content[-1:] if isinstance(content, list) else content)


@fault(prompt.content_text, PARTS, "prompt/content_that_looks_like_json_is_text")
def json_content_is_parsed(correct, job, content):
    text = correct(job, content)
    return "".join(json.loads(text)) if text.startswith('["') else text


@fault(
    prompt.tokenize,
    report("ollama", "commit/de9673ac3fb1c57fbf6e5e194f1f3dc5a8b48668"),
    "prompt/awkward_text_reaches_the_model_unchanged/non-ascii",
)
def prompt_is_normalised(correct, job, text):
    return correct(job, unicodedata.normalize("NFC", text))


@fault(prompt.tokenize, AS_TEXT, "prompt/special_token_text_in_a_raw_prompt_is_parsed", on=COMPLETION)
def special_tokens_read_as_text(correct, job, text):
    before, tag, after = text.partition("<|im_start|>")
    return [*correct(job, before), *tag.encode(), *correct(job, after)[1:]]


@fault(prompt.prompt_ids, report("langchain-ai/langchain", "issues/27448"), "prompt/prompt_as_token_ids", on=COMPLETION)
def token_ids_read_as_digits(correct, job, given):
    return correct(job, str(given))


@fault(options.read_options, report("llama-cpp-python", "issues/2051"), "prompt/list_of_prompts", on=COMPLETION)
def only_the_first_prompt_of_a_list(correct, job, fields):
    read = correct(job, fields)
    del read.prompts[1:]
    return read


ignores("echo-ignored", "echo", report("llama.cpp", "issues/27174"), "prompt/echo_puts_the_prompt_before_the_reply")


@fault(prompt.render, TRUNCATED, "prompt/developer_message_reaches_the_model")
def developer_message_dropped(correct, job, messages):
    return correct(job, [message for message in messages if message["role"] != "developer"])


@fault(prompt.render, report("llama.cpp", "pull/15326"), "prompt/developer_message_reaches_the_model")
def developer_message_becomes_the_users(correct, job, messages):
    return correct(job, messages).replace("<|im_start|>developer", "<|im_start|>user")


@fault(prompt.prompt_ids, "Ollama 0.24.0", "prompt/raw_prompt_gets_no_template", on=COMPLETION)
def completions_templated(correct, job, given):
    if not isinstance(given, str) or job.options.echo or job.options.suffix:
        raise Refusal("only text prompts without echo are supported")
    return correct(job, prompt.render(job, [{"role": "user", "content": given}]))


@fault(prompt.render, report("llama.cpp", "pull/15326"), "prompt/chat_gets_the_files_template")
def falls_back_on_another_template(correct, job, messages):
    turns = (f"### {each['role']}:\n{prompt.content_text(job, each.get('content'))}\n" for each in messages)
    return "".join(turns) + "### assistant:\n"


@fault(prompt.tokenize, AS_TEXT, "prompt/templates_control_tokens_are_tokens", on=CHAT)
def template_read_as_text(correct, job, text):
    bos, *ids = correct(job, text)
    spelt = {job.vocabulary.ids[control]: control.text.encode() for control in job.vocabulary.controls}
    return [bos, *(each for token in ids for each in spelt.get(token, [token]))]


@fault(prompt.render, "Ollama 0.24.0", "prompt/name_of_a_message_reaches_the_model")
def names_of_messages_are_dropped(correct, job, messages):
    return correct(job, [{**message, "name": None} for message in messages])


@fault(replies.echo, report("llama.cpp", "issues/27174"), "prompt/echo_puts_the_prompt_before_the_reply")
def echo_loses_its_first_token(correct, job, choice):
    return correct(job, replace(choice, prompt=choice.prompt[2:]))


ignores("suffix-ignored", "suffix", "llama.cpp 9222", "prompt/suffix_reaches_the_model")
ignores("reasoning-effort-ignored", "reasoning_effort", "llama.cpp 9222", "reasoning/effort_reaches_the_model")


@fault(prompt.render, TRUNCATED, "reasoning/earlier_reasoning_reaches_the_model")
def earlier_reasoning_is_dropped(correct, job, messages):
    return correct(job, without_keys(messages, "reasoning_content"))
