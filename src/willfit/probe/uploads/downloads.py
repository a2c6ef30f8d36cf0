"""Keeps downloads working, and names those that sandbox/downloads.py may add to a real cache."""

from __future__ import annotations

import json
import os
from typing import Any

from ..runtime.patching import wrap
from .guard import Guard


def _record(guard: Guard, *fields: object) -> None:
    with open(os.path.join(guard.session.directory, "downloads"), "a") as file:
        file.write(json.dumps(fields) + "\n")


def _identity(path: Any) -> tuple[int, int] | None:
    status = os.stat(path) if os.path.exists(path) else None
    return status and (status.st_ino, status.st_mtime_ns)


def _witness(guard: Guard, module: Any, function: str, source: str, destination: str) -> None:
    """The function fetches the URL `source` into the file `destination`."""

    def download(original: Any, *arguments: Any, **options: Any) -> Any:
        import inspect
        from urllib.parse import urlsplit

        given = inspect.signature(original).bind(*arguments, **options).arguments
        url, path = urlsplit(str(given[source])), os.path.expanduser(given[destination])
        before = guard.held, _identity(path)
        result = original(*arguments, **options)
        after = _identity(path)
        is_new = after != before[1] and guard.held == before[0]  # and no answer was made up
        if after and is_new and url.scheme in ("http", "https"):
            # File times are coarse. Moved back, this one cannot be that of a later write.
            os.utime(path, ns=(after[1], after[1] - 10**9))
            port = url.port or (80 if url.scheme == "http" else 443)
            _record(guard, "file", _identity(path), port)
        return result

    if hasattr(module, function):
        wrap(module, function, download)


def _patch_torch_hub(guard: Guard, hub: Any) -> None:
    _witness(guard, hub, "download_url_to_file", "url", "dst")


def _patch_hub_files(guard: Guard, module: Any) -> None:
    def link(original: Any, src: str, dst: str, *rest: Any, **options: Any) -> None:
        original(src, dst, *rest, **options)
        name = os.path.join(os.path.realpath(os.path.dirname(dst)), os.path.basename(dst))
        _record(guard, "link", name, os.path.basename(src))

    _witness(guard, module, "_download_to_tmp_and_move", "url_to_download", "destination_path")
    wrap(module, "_create_symlink", link)


def _patch_hub_constants(guard: Guard, constants: Any) -> None:
    """The native clients' downloads cannot be told from uploads. Python's get the same files."""
    if not guard.session.settings.allows_every_host:
        constants.HF_HUB_DISABLE_XET, constants.HF_HUB_ENABLE_HF_TRANSFER = True, False


def _patch_buckets(guard: Guard, module: Any) -> None:
    """For buckets, the client has no such fallback of its own."""

    def download(original: Any, api: Any, bucket_id: str, files: Any, **options: Any) -> None:
        from urllib.parse import quote

        from huggingface_hub.file_download import http_get

        names = [each for each, _ in files if isinstance(each, str)]
        listed = api.get_bucket_paths_info(bucket_id, names, token=options.get("token"))
        found = {each.path: each for each in listed} if names else {}
        pairs = [(found.get(each, each) if each in names else each, to) for each, to in files]
        # It needs no native code for the files that are empty or missing.
        original(api, bucket_id, [p for p in pairs if not getattr(p[0], "size", 0)], **options)
        headers = api._build_hf_headers(token=options.get("token"))
        for remote, path in (pair for pair in pairs if getattr(pair[0], "size", 0)):
            url = f"{api.endpoint}/buckets/{bucket_id}/resolve/{quote(remote.path, safe='')}"
            os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
            with open(path, "wb") as file:
                http_get(url, file, headers=headers, expected_size=remote.size)

    if (
        hasattr(module.HfApi, "download_bucket_files")
        and not guard.session.settings.allows_every_host
    ):
        wrap(module.HfApi, "download_bucket_files", download)
        module.download_bucket_files = module.api.download_bucket_files


PATCHES = {
    "torch.hub": _patch_torch_hub,
    "huggingface_hub.constants": _patch_hub_constants,
    "huggingface_hub.file_download": _patch_hub_files,
    "huggingface_hub.hf_api": _patch_buckets,
}
