"""Finding, installing and starting engines. Each kind of target has the file of its name."""

from sayback.protocols import sse as sse  # copies of the first release's suites import it from here
