import nox


@nox.session
def gate(session):  # nox -s gate -- llama.cpp@latest. Put your fork or copy of sayback in place of OWNER.
    session.install("sayback[openai] @ git+https://github.com/OWNER/sayback")
    session.run("sayback", "gate", "llama.cpp@7880", *(session.posargs or ["llama.cpp@latest"]))
