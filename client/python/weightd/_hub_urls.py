"""From hf://org/repo[@revision] to a local folder, through huggingface_hub and its cache."""

import glob
import re

from weightd import _native

_URL = re.compile(r"hf://(?P<repo>[\w.-]+(?:/[\w.-]+)?)(?:@(?P<revision>.+?))?/?")


def resolve(url: str, variant: str | None, with_configs: bool) -> str:
    """Fetches the weights that opening the whole repository would read, and perhaps its configs.

    When the Hub cannot be asked, the cached snapshot serves.
    """
    parts = _URL.fullmatch(url)
    if parts is None:
        raise ValueError(f"{url!r} is not a Hub address; write hf://org/repo or hf://org/repo@main")
    try:
        import huggingface_hub as hub
    except ImportError as error:
        raise ImportError(f"{url!r} needs huggingface_hub; install it with pip") from error

    def fetch(names: list[str], **options: bool) -> str:
        patterns = [glob.escape(name) for name in names]
        return str(
            hub.snapshot_download(
                parts["repo"], revision=parts["revision"], allow_patterns=patterns, **options
            )
        )

    try:
        names = hub.list_repo_files(parts["repo"], revision=parts["revision"])
    except Exception as error:  # Each version of huggingface_hub has other network errors.
        try:
            return fetch([], local_files_only=True)
        except FileNotFoundError:
            raise _explain(url, error) from error

    configs = [name for name in names if with_configs and _is_config(name)]
    folder, fetched = url, set[str]()
    while missing := {*_native.wanted_files(folder, names, variant or ""), *configs} - fetched:
        try:
            folder = fetch(sorted(missing))
        except OSError as error:
            raise _explain(url, error) from error
        fetched |= missing
    return folder


def _is_config(name: str) -> bool:
    """Of the model, or of one of its components."""
    return name.split("/", 1)[-1] in _native.config_names


def _explain(url: str, error: Exception) -> OSError:
    from huggingface_hub.errors import GatedRepoError

    if isinstance(error, GatedRepoError):
        return PermissionError(f"{url!r} is gated; ask for access on the Hub, then `hf auth login`")
    return FileNotFoundError(
        f"{url!r} cannot be fetched; check its name and revision, the network and `hf auth login`:"
        f" {error}"
    )
