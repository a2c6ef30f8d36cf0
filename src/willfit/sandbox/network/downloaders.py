"""Programs whose command line shows that they only download, though their traffic is encrypted."""

import getopt
import os
from contextlib import suppress
from itertools import islice
from pathlib import Path
from urllib.parse import urlsplit

from willfit.probe.uploads.reads import is_read
from willfit.sandbox.network.processes import SystemProcess

# The options that leave a request a plain GET, as getopt wants them, and the files that add more.
_CURL = (
    "#46fgIiJkLNOqRsSvA:C:H:m:o:r:u:w:x:",
    "compressed create-dirs fail fail-with-body globoff head http1.1 http2 insecure location netrc "
    "no-progress-meter progress-bar remote-header-name remote-name remote-name-all show-error "
    "silent tlsv1.2 verbose cacert= connect-timeout= continue-at= cookie= cookie-jar= header= "
    "limit-rate= max-time= noproxy= output= output-dir= proto= proxy= range= retry= retry-delay= "
    "user= user-agent= write-out=",
    ("$CURL_HOME/.curlrc", "$XDG_CONFIG_HOME/curlrc", "$HOME/.curlrc", "$HOME/.config/curlrc"),
)
_WGET = (
    "46cNqSvn:O:o:P:T:t:U:",
    "content-disposition continue keep-session-cookies no-check-certificate no-clobber no-proxy "
    "no-verbose quiet show-progress spider timestamping verbose directory-prefix= header= "
    "limit-rate= load-cookies= output-document= password= progress= save-cookies= timeout= tries= "
    "user= user-agent=",
    ("$WGETRC", "$HOME/.wgetrc"),
)
_FETCHERS = {"curl": _CURL, "wget": _WGET}
_GIT_HELPERS = ("git-remote-http", "git-remote-https")
_GIT_READS = ("clone", "fetch", "ls-remote")  # pull and submodule run these
_UV_READS = ("run", "sync", "pip", "lock", "add", "venv", "python", "tool")


def only_downloads(process: SystemProcess, upper: Path) -> bool:
    """`upper` is the layer in which the job may have written a file of options."""
    with suppress(OSError, ValueError, getopt.GetoptError):
        program = os.path.basename(os.readlink(f"/proc/{process.pid}/exe"))
        if program in _FETCHERS:
            short, long, files = _FETCHERS[program]
            options, urls = getopt.gnu_getopt(process.words()[1:], short, long.split())
            headers = [value for name, value in options if name in ("-H", "--header")]
            return (
                not _has_any(files, process, upper)
                and not any(header.startswith("@") for header in headers)
                and bool(urls)
                and all(_is_download(url, headers) for url in urls)
            )
        if program in _GIT_HELPERS:
            commands = (_subcommand(each.words()) for each in islice(process.lineage(), 1, 3))
            return next((c for c in commands if not c.startswith("remote-")), "") in _GIT_READS
        return program == "uv" and _subcommand(process.words()) in _UV_READS
    return False


def _is_download(text: str, headers: list[str]) -> bool:
    scheme = urlsplit(text).scheme if "://" in text else "http"
    names = [header.partition(":")[0] for header in headers]
    return scheme in ("http", "https", "ftp") and is_read("GET", text, names)


def _has_any(files: tuple[str, ...], process: SystemProcess, upper: Path) -> bool:
    variables = dict(word.partition("=")[::2] for word in process.words("environ"))
    variables.setdefault("HOME", os.path.expanduser("~"))
    for variable, slash, rest in (file[1:].partition("/") for file in files):
        if variable in variables:
            start = os.readlink(f"/proc/{process.pid}/cwd")
            path = os.path.join(start, variables[variable] + slash + rest)
            if os.path.isfile(path) or os.path.isfile(f"{upper}{path}"):
                return True
    return False


def _subcommand(words: list[str]) -> str:
    rest = iter(words[1:])
    for word in rest:
        if not word.startswith("-"):
            return word
        if word in ("-c", "-C", "--git-dir", "--work-tree", "--directory", "--project"):
            next(rest, None)
    return ""
