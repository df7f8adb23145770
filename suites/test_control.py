"""The controls. They live in the harness, because they also come before a user's own checks."""

from sayback.checks.controls import test_prompt_ends_as_written, test_script_comes_back, test_vector_comes_back

__all__ = ["test_prompt_ends_as_written", "test_script_comes_back", "test_vector_comes_back"]
