"""The Hugging Face hub's client: its writes seem to succeed, without even reading the files."""

from __future__ import annotations

import functools
from typing import Any, Callable

from ..runtime.session import Session

_COMMITS = ("create_commit", "upload_file", "upload_folder", "delete_file", "delete_folder")
_WITHOUT_RESULT = (
    "upload_large_folder",
    "preupload_lfs_files",
    "create_branch",
    "create_tag",
    "delete_branch",
    "delete_tag",
    "delete_repo",
    "super_squash_history",
    "update_repo_settings",
    "batch_bucket_files",
    "delete_bucket",
    "update_bucket_settings",
)

_made_up_repositories: set[str] = set()


def _patch_client(session: Session, module: Any) -> None:
    import inspect

    def repository(api: Any, name: str, kind: str | None) -> Any:
        name = name if "/" in name else f"dry-run/{name}"
        _made_up_repositories.add(name)
        prefix = f"{kind}s/" if kind in ("dataset", "space") else ""
        return module.RepoUrl(f"{api.endpoint}/{prefix}{name}", endpoint=api.endpoint)

    def commit(api: Any, name: str, kind: str | None) -> Any:
        fields = {"commit_message": "", "commit_description": "", "oid": "0" * 40}
        if "_endpoint" in module.CommitInfo.__dataclass_fields__:
            fields["_endpoint"] = api.endpoint
        return module.CommitInfo(commit_url=f"{repository(api, name, kind)}/commit/0", **fields)

    def bucket(api: Any, name: str, kind: str | None) -> Any:
        from huggingface_hub import BucketUrl

        name = name if "/" in name else f"dry-run/{name}"
        return BucketUrl(f"{api.endpoint}/buckets/{name}", endpoint=api.endpoint)

    def replace(method: str, result: Callable[[Any, str, str | None], Any]) -> None:
        original = getattr(module.HfApi, method)

        @functools.wraps(original)
        def held(api: Any, *arguments: Any, **options: Any) -> Any:
            given = inspect.signature(original).bind_partial(api, *arguments, **options).arguments
            name = str(given.get("repo_id") or given.get("bucket_id"))
            session.held_back("upload", name)
            answer = functools.partial(result, api, name, given.get("repo_type"))
            return api.run_as_future(answer) if options.get("run_as_future") else answer()

        setattr(module.HfApi, method, held)
        setattr(module, method, getattr(module.api, method))

    replace("create_repo", repository)
    if hasattr(module.HfApi, "create_bucket"):
        replace("create_bucket", bucket)
    for method in _COMMITS:
        replace(method, commit)
    for method in _WITHOUT_RESULT:
        if hasattr(module.HfApi, method):
            replace(method, lambda *arguments: None)


def _patch_cards(session: Session, module: Any) -> None:
    """A repository that was never made must look empty, not missing."""

    def download(repo_id: str, *arguments: Any, **options: Any) -> Any:
        if repo_id in _made_up_repositories:
            from huggingface_hub.utils import LocalEntryNotFoundError

            raise LocalEntryNotFoundError(f"willfit held {repo_id} back, so it has no files")
        return original(repo_id, *arguments, **options)

    original = module.hf_hub_download
    module.hf_hub_download = download


PATCHES = {"huggingface_hub.hf_api": _patch_client, "huggingface_hub.repocard": _patch_cards}
