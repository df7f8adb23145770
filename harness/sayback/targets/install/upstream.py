"""The releases that llama.cpp and Ollama publish on GitHub, and which of their assets fit this machine."""

import os
import platform
import re
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import httpx
import msgspec

from sayback.errors import NotInstalled
from sayback.files import write_atomically
from sayback.redaction import keep_secret
from sayback.targets.install import archives
from sayback.targets.install.archives import Archive
from sayback.targets.install.packages import LATEST, LIBLLAMA, LLAMA_CPP, numbers_in, untagged

SOURCE = "upstream's releases"
REPOSITORIES = {"llama.cpp": "ggml-org/llama.cpp", "ollama": "ollama/ollama"}
_GITHUB, _MOST_PAGES, _SECONDS = "https://api.github.com", 3, 30
_POINTER = "nightly-tag.txt"  # a semantic version of llama.cpp has only this asset, which names its build
_SYSTEMS = {"win32": ("win", "windows"), "darwin": ("macos", "darwin")}  # as llama.cpp and Ollama name them
_PROCESSORS = {"x86_64": ("x64", "amd64"), "amd64": ("x64", "amd64"), "aarch64": ("arm64", "arm64")}
# What stands between the system and the processor in llama.cpp's assets, with a toolkit's version.
_BACK_ENDS = {
    "cpu": r"(?:-cpu|-avx2|-llvm)?()",
    "cuda": r"-cuda(?:-(?:cu)?([\d.]+))?",
    "vulkan": r"-vulkan()",
    "rocm": r"-(?:hip-radeon|rocm)(?:-([\d.]+))?",
}
_SUFFIX = r"\.(?:zip|tgz|tar\.gz|tar\.zst)"
_T = TypeVar("_T")


@dataclass(frozen=True)
class Asset:
    name: str
    browser_download_url: str
    digest: str | None = None  # GitHub has none for those from before June 2025
    state: str = "uploaded"

    @property
    def archive(self) -> Archive:
        kind, _, value = (self.digest or "").partition(":")
        return Archive(self.browser_download_url, value if kind == "sha256" else "")


@dataclass(frozen=True)
class Release:
    tag_name: str
    assets: tuple[Asset, ...]
    tarball_url: str | None = None
    draft: bool = False
    prerelease: bool = False


@dataclass(frozen=True)
class Upstream:
    name: str
    kind: str
    variant: str = ""  # a back end, which a toolkit's major version may follow

    def cached(self, wanted: str) -> str:
        """The version that `wanted` names, if that is installed."""
        version, pointer = untagged(wanted), self._pointer(untagged(wanted))
        version = pointer.read_text(encoding="utf-8") if pointer.is_file() else version
        return version if archives.folder_for(self._folder(version)).is_dir() else ""

    def find(self, wanted: str) -> str:
        """The version that `wanted` names, or nothing if there is no such release."""
        if wanted == LATEST:
            return next((untagged(each.tag_name) for each in self._newest() if self._fitting(each)), "")
        if version := self.cached(wanted):
            return version
        if not (release := self._release(untagged(wanted))):
            return ""
        if pointer := next((asset for asset in release.assets if asset.name == _POINTER), None):
            build = untagged(_get(pointer.browser_download_url).text.strip())
            if not (build.isdecimal() and self.find(build)):
                raise NotInstalled(f"{self.name} {release.tag_name} names a build that has no release")
            write_atomically(self._pointer(untagged(wanted)), build)
            return build
        self._archives(release)
        return untagged(wanted)

    def install(self, version: str) -> Path:
        def parts() -> list[Archive]:
            if not (release := self._release(version)):
                raise NotInstalled(f"there is no release {version} of {self.name}")
            return self._archives(release)

        return archives.installed(self._folder(version), f"{self.name} {version}", parts)

    def _folder(self, version: str) -> str:
        return "-".join([self.kind, version, self.variant or "cpu", sys.platform, platform.machine()])

    def _pointer(self, version: str) -> Path:
        return archives.folder_for(f"{self._folder(version)}.build")

    def _release(self, version: str) -> Release | None:
        tag = f"{'b' if self.name == LLAMA_CPP.name and version.isdecimal() else 'v'}{version}"
        response = _get(f"{_api()}/repos/{REPOSITORIES[self.name]}/releases/tags/{tag}")
        return None if response.status_code == 404 else _decoded(response, Release)

    def _newest(self) -> Iterator[Release]:
        """The newest may still lack its assets."""
        url = f"{_api()}/repos/{REPOSITORIES[self.name]}/releases?per_page=20"
        for _ in range(_MOST_PAGES):
            response = _get(url)
            releases = filter(self._is_published, _decoded(response, list[Release]))
            yield from sorted(releases, key=lambda each: numbers_in(each.tag_name), reverse=True)
            if not (url := response.links.get("next", {}).get("url", "")):
                return

    def _is_published(self, release: Release) -> bool:
        if self.name == LLAMA_CPP.name:  # its builds are all prereleases
            return bool(re.fullmatch(r"b\d+", release.tag_name)) and not release.draft
        return bool(re.fullmatch(r"v[\d.]+", release.tag_name)) and not (release.draft or release.prerelease)

    def _archives(self, release: Release) -> list[Archive]:
        if not (assets := self._fitting(release)):
            wanted = f"{self.variant or 'CPU'} build for {platform.system()} on {platform.machine()}"
            hint = f"Its assets: {', '.join(asset.name for asset in release.assets) or 'none'}."
            raise NotInstalled(f"{self.name} {release.tag_name} has no {wanted}", hint)
        source = release.tarball_url if self.kind == LIBLLAMA.kind else None  # the assets hold no headers
        return [*(asset.archive for asset in assets), *([Archive(source, headers_only=True)] if source else [])]

    def _fitting(self, release: Release) -> list[Asset]:
        """The build, and then any runtime libraries."""
        variant = re.fullmatch(rf"({'|'.join(_BACK_ENDS)})(\d*)", self.variant or "cpu")
        if not variant:
            return []
        assets, machine = [each for each in release.assets if each.state == "uploaded"], platform.machine().lower()
        systems, processors = _SYSTEMS.get(sys.platform, ("ubuntu", "linux")), _PROCESSORS.get(machine, (machine,) * 2)
        if self.name == LLAMA_CPP.name:
            return _of_llama_cpp(assets, systems[0], processors[0], variant[1], variant[2])
        return _of_ollama(assets, systems[1], processors[1], variant[1])


def _of_llama_cpp(assets: Sequence[Asset], system: str, processor: str, back_end: str, major: str) -> list[Asset]:
    """Of several toolkits, the oldest from 12 on, which the most drivers can run."""
    pattern = re.compile(rf"llama-b\d+-bin-{system}{_BACK_ENDS[back_end]}-{processor}{_SUFFIX}")
    builds = {found[1] or "": asset for asset in assets if (found := pattern.fullmatch(asset.name))}
    toolkits = [each for each in builds if not major or each.partition(".")[0] == major]
    if not toolkits:
        return []
    toolkit = min(toolkits, key=lambda each: (numbers_in(each) < [12], numbers_in(each)))
    runtime = rf"cudart-llama(?:-b\d+)?-bin-{system}-(?:cuda-|cu){re.escape(toolkit)}-{processor}{_SUFFIX}"
    if back_end != "cuda":
        return [builds[toolkit]]
    libraries = _named(assets, runtime)  # they may still be on their way
    return libraries and [builds[toolkit], *libraries]


def _of_ollama(assets: Sequence[Asset], system: str, processor: str, back_end: str) -> list[Asset]:
    """Its usual archive holds CUDA and Vulkan."""
    stem = "ollama-darwin" if system == "darwin" else f"ollama-{system}-{processor}"
    build, rocm = _named(assets, stem + _SUFFIX), _named(assets, f"{stem}-rocm{_SUFFIX}")
    if back_end != "rocm":
        return build
    return build and rocm and build + rocm


def _named(assets: Sequence[Asset], pattern: str) -> list[Asset]:
    return [asset for asset in assets if re.fullmatch(pattern, asset.name)][:1]


def _api() -> str:
    return (os.environ.get("SAYBACK_GITHUB_API") or _GITHUB).rstrip("/")


def _get(url: str) -> httpx.Response:
    """A token goes only to the API that it is for. In a company's own GitHub, GITHUB_API_URL names another."""
    headers = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
    token = os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN")
    if token and url.startswith(f"{os.environ.get('GITHUB_API_URL') or _GITHUB}/"):
        keep_secret(token)
        headers["Authorization"] = f"Bearer {token}"
    try:
        response = httpx.get(url, headers=headers, follow_redirects=True, timeout=_SECONDS)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise NotInstalled(f"GitHub cannot be asked: {type(error).__name__}") from None
    status, limits = response.status_code, response.headers
    if status in (403, 429) and (limits.get("x-ratelimit-remaining") == "0" or "retry-after" in limits):
        reset, wait = limits.get("x-ratelimit-reset", ""), limits.get("retry-after", "")
        seconds = int(reset) - time.time() if reset.isdecimal() else 0
        if wait.isdecimal():
            seconds = int(wait)
        hint = "" if "Authorization" in headers else "GITHUB_TOKEN raises it."
        raise NotInstalled(f"GitHub's limit on requests is spent, for {max(seconds // 60, 0) + 1:.0f} min more", hint)
    if status not in (200, 404):
        raise NotInstalled(f"GitHub answers HTTP {status}", "Check GITHUB_TOKEN." if status == 401 else "")
    return response


def _decoded(response: httpx.Response, kind: type[_T]) -> _T:
    try:
        return msgspec.json.decode(response.content, type=kind)
    except msgspec.DecodeError:
        raise NotInstalled(f"GitHub's answer, HTTP {response.status_code}, is no list of releases") from None
