"""Tests of the gate, known failures, snapshots, bisect and their use in CI."""
