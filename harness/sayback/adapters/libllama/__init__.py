"""The adapter for a build's own library. It needs cffi and pcpp, and no compiler."""
