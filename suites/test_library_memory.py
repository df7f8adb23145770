"""Sequences and saved states, on models with a full, a windowed, a recurrent and a hybrid memory."""

from typing import Any

from sayback import Api, Failure, Harm, Unsupported, cases, must
from sayback.probes.library import Library, StateKind, digest, packed, unpacked
from sayback.results.measurements import Measurement
from sayback.sources import LLAMA_H

OPT_IN, SUITE = True, "library"
KINDS = ("mini-llama", "mini-gemma3", "mini-mamba", "mini-lfm2")
EXACT: dict[str, Any] = {"models": KINDS, "apis": Api.OPENAI, "edition": 3, "harm": Harm.TEXT}
STATES = {kind: kind for kind in ("whole", "sequence", "file")}
NEXT, OTHER = [ord("x")], [ord("y")]


@must(LLAMA_H, **EXACT)
def test_removed_end_is_gone(library: Library) -> str:
    """If removing a sequence's last tokens succeeds, it goes on as the shorter prompt does, and else as the whole."""
    prompt, context = library.prompt(), library.context(swa_full=True)
    context.after(prompt)
    left = prompt[:-4] if context.sequences("rm", seq_id=0, p0=len(prompt) - 4, p1=-1) else prompt
    assert context.last_position() == len(left) - 1
    library.expect_alike(context.after(NEXT, len(left)), library.context().after(left + NEXT), "after the removal")
    return "refused" if left is prompt else "removed"


@must(LLAMA_H, **EXACT)
def test_removed_middle_has_an_effect(library: Library) -> str:
    """If removing tokens from within a sequence succeeds, the next logits are others than with them."""
    prompt, contexts = library.prompt(), [library.context(), library.context()]
    for context in contexts:
        context.after(prompt)
    succeeded = contexts[0].sequences("rm", seq_id=0, p0=len(prompt) - 6, p1=len(prompt) - 2)
    cut, whole = (context.after(NEXT, len(prompt)) for context in contexts)
    assert bool((cut != whole).any()) == succeeded, "the call says whether it had an effect"
    return "removed" if succeeded else "refused"


@must(LLAMA_H, hazardous=("minus-two",), **EXACT)
@cases("sequence", {"own": 0, "minus-one": -1, "minus-two": -2})
def test_whole_sequence_is_removed(library: Library, sequence: int) -> None:
    """Removing a whole sequence never fails, a negative id matches any, and the context then starts afresh."""
    prompt, context = library.prompt(), library.context()
    context.after(library.prompt("other"))
    assert (context.sequences("rm", seq_id=sequence, p0=-1, p1=-1), context.last_position()) == (True, -1)
    library.expect_alike(context.after(prompt), library.context().after(prompt), "after the removal")


@must(LLAMA_H, **EXACT)
@cases("unified", {"apart": False, "unified": True})
def test_copied_sequence_goes_its_own_way(library: Library, unified: bool) -> None:
    """A copy of a sequence goes on as the prompt does, and what follows it leaves the original alone."""
    prompt, context = library.prompt(), library.context(n_seq_max=2, kv_unified=unified)
    context.after(prompt)
    context.sequences("cp", seq_id_src=0, seq_id_dst=1, p0=-1, p1=-1)
    for sequence, ids in ((1, NEXT), (0, OTHER)):
        logits = context.after(ids, len(prompt), sequence)
        library.expect_alike(logits, library.context().after(prompt + ids), f"in sequence {sequence}")


@must(LLAMA_H, **EXACT)
def test_kept_sequence_is_the_only_one(library: Library) -> None:
    """llama_memory_seq_keep removes the other sequences, and the kept one goes on as before."""
    prompt, context = library.prompt(), library.context(n_seq_max=2, kv_unified=True)
    context.after(library.prompt("other"))
    context.after(prompt, 0, 1)
    context.sequences("keep", seq_id=1)
    assert [context.last_position(sequence) for sequence in (0, 1)] == [-1, len(prompt) - 1]
    library.expect_alike(context.after(NEXT, len(prompt), 1), library.context().after(prompt + NEXT), "after keeping")


@must(LLAMA_H, **EXACT)
def test_shifted_sequence_goes_on(library: Library) -> None:
    """Where the memory can be shifted, a sequence that is moved to other positions goes on as before."""
    prompt, context = library.prompt(), library.context(swa_full=True)
    if not library("llama_memory_can_shift", mem=context.memory):
        raise Unsupported("this memory cannot be shifted")
    context.after(prompt, 7)
    context.sequences("add", seq_id=0, p0=-1, p1=-1, delta=-7)
    assert context.last_position() == len(prompt) - 1
    library.expect_alike(context.after(NEXT, len(prompt)), library.context().after(prompt + NEXT), "after the shift")


@must(LLAMA_H, compares=True, **EXACT)
@cases("kind", STATES)
def test_saved_state_goes_on(library: Library, kind: StateKind) -> Measurement:
    """A saved state is taken by a new context, which goes on as the prompt does. In a gate, NEW takes OLD's."""
    prompt, context = library.prompt()[:6], library.context()
    context.after(prompt)
    own = context.saved(kind)
    given = unpacked(library.session.olds_state) if library.session.olds_state else own
    whose, restored = "its own state" if given == own else "the state that OLD saved", library.context()
    if not restored.restores(kind, given):
        raise Failure(expected=f"it takes {whose}", observed="it refuses it, so saved sessions are lost")
    library.expect_alike(restored.after(NEXT, len(prompt)), context.after(NEXT, len(prompt)), f"after {whose}")
    return Measurement("state", kind, state=packed(own), restored=digest(given))


@must(LLAMA_H, **EXACT)
@cases("kind", STATES)
def test_state_that_is_cut_short_is_refused(library: Library, kind: StateKind) -> None:
    """A saved state that lacks its last bytes is not taken."""
    context = library.context()
    context.after(library.prompt()[:6])
    assert not library.context().restores(kind, context.saved(kind)[:-9]), "it says that it took the state"
