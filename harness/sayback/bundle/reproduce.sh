#!/usr/bin/env bash
# Starts the engine, sends the request, prints the reply, and stops the engine.
# Exit status, as `git bisect run` wants it: 1 the fault shows, 0 it does not, 125 that cannot be told, 128 give up.
# Set ENGINE to try another build, and PORT to use another port.
set -u
[[ ${ENGINE:-} == [!/]*/* ]] && export ENGINE="$PWD/$ENGINE"
cd "$(dirname "$0")" || exit 128
export PORT="${PORT:-8080}"

listening() { (: <"/dev/tcp/127.0.0.1/$PORT") 2>/dev/null; }
status() { curl -s --noproxy '*' -o /dev/null -m 5 -w '%{http_code}' "http://127.0.0.1:$PORT/health"; }
give_up() { echo "$1; see reproduce.log" >&2; tail -n 5 reproduce.log >&2; exit 125; }
pause() { [ "$SECONDS" -lt 120 ] || give_up "The engine was not ready after two minutes"; sleep 0.1; }

if listening; then
    echo "Port $PORT is taken. Choose another: PORT=8090 $0" >&2
    exit 128
fi

# The last run's closed connections hold their port for a minute, and not every build can bind it meanwhile.
PORT=$(python3 -c '
import socket, sys
probe = socket.socket()
try:
    probe.bind(("127.0.0.1", int(sys.argv[1])))
except OSError:
    probe.bind(("127.0.0.1", 0))
print(probe.getsockname()[1])' "$PORT") || exit 128

set -m # the engine gets a process group, so that its children end with it
bash serve.sh >reproduce.log 2>&1 </dev/null &
engine=$!
set +m
stop() {
    kill -KILL -- "-$engine"
    wait
    for _ in {1..100}; do listening || break; sleep 0.1; done # so that the next run finds the port free
}
trap 'stop 2>/dev/null' EXIT

# A launch line that leaves its server in the background ends when the model is installed.
if grep -q '^# Returns' serve.sh; then
    while kill -0 "$engine" 2>/dev/null; do pause; done
    wait "$engine" || give_up "The engine did not start"
else
    while [[ $(status) =~ ^(000|503)$ ]]; do
        kill -0 "$engine" 2>/dev/null || give_up "The engine did not start"
        pause
    done
fi

python3 verdict.py
