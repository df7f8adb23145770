"""The program that speaks to a conda channel: a request on standard input, and an answer on standard output.

It is a process of its own because rattler's threads outlive their work, and would make sayback's forks unsafe.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

import rattler

_STEPS = 5  # lines of progress, where there is no terminal


class Lines(rattler.InstallerReporter):
    """Progress for a log."""

    def __init__(self, records: list[rattler.RepoDataRecord]) -> None:
        self._sizes = {record.name.normalized: record.size or 1 for record in records}
        self._names: list[str] = []
        self._fetched: dict[str, int] = {}
        self._told = 0

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        self._names.append(package_name)
        return len(self._names) - 1

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._fetched[self._names[download_idx]] = progress
        fetched, whole = sum(self._fetched.values()), sum(self._sizes.values())
        if (step := fetched * _STEPS // whole) > self._told:
            self._told = step
            print(f"  downloaded {fetched / 1e6:.0f} of {whole / 1e6:.0f} MB", file=sys.stderr, flush=True)


def config_for(request: dict[str, Any]) -> rattler.Config:
    """pixi's settings, which include those that all of rattler's tools share, and over them conda's."""
    config = rattler.Config.load_from_default_locations("pixi")
    for scheme in ("http", "https"):
        if proxy := request["proxies"].get(scheme):
            config.set(f"proxy-config.{scheme}", proxy)
    if not request["verify"]:
        config.set("tls-no-verify", "true")
    return config


async def answer(request: dict[str, Any]) -> dict[str, Any]:
    config, cache, channels = config_for(request), Path(request["cache"]), [request["channel"]]
    gateway = rattler.Gateway.from_config(config, cache_dir=cache / "repodata")
    if "prefix" not in request:
        found = await gateway.query(channels, [rattler.Subdir.current()], [request["spec"]], recursive=False)
        return {"versions": [str(record.version) for records in found for record in records]}
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(channels, [request["spec"]], gateway=gateway, virtual_packages=machine)
    await rattler.install(
        records,
        request["staging"],
        alternative_target_prefix=request["prefix"],
        cache_dir=cache / "packages",
        config=config,
        execute_link_scripts=False,
        reporter=None if sys.stderr.isatty() else Lines(records),  # type: ignore[abstract]
    )
    return {}


async def main() -> None:
    try:
        reply = await answer(json.load(sys.stdin))
    except Exception as error:  # rattler's errors have no base class of their own
        reply = {"error": str(error)}
    print(json.dumps(reply), flush=True)
    os._exit(0)  # a thread of rattler's that calls Python while that shuts down would abort the process


if __name__ == "__main__":
    asyncio.run(main())
