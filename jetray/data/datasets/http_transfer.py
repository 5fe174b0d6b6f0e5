"""HTTP transfers that retry transient errors, and resume an interrupted response body."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path

import requests
from requests.adapters import HTTPAdapter
from urllib3 import BaseHTTPResponse, Retry
from urllib3.exceptions import MaxRetryError, ProtocolError

from jetray.console import get_logger, open_progress_bar
from jetray.errors import JetrayError
from jetray.storage.directory import USER_AGENT

logger = get_logger(__name__)

TIMEOUT_SECONDS = 60.0
MAX_RETRIES = 10
MAX_HEAD_RETRIES = 3
_CHUNK_SIZE = 2**16  # a dropped connection discards the incomplete chunk
_HEADERS = {"User-Agent": USER_AGENT, "Accept-Encoding": "identity"}
_TRANSIENT_STATUSES = {408, 429, *range(500, 600)} - {HTTPStatus.NOT_IMPLEMENTED}


class _LoggingRetry(Retry):
    """A `Retry` that logs the cause and the duration of each delay."""

    def sleep(self, response: BaseHTTPResponse | None = None) -> None:
        retry_after = self.get_retry_after(response) if response else None
        delay = retry_after or self.get_backoff_time()
        attempt = self.history[-1]
        cause = _format_cause(attempt.error) if attempt.error else f"HTTP {attempt.status}"
        logger.info(f"  Request failed: {cause}. Retrying in {delay:.0f} s.")
        super().sleep(response)


_RETRY = _LoggingRetry(
    total=MAX_RETRIES,
    other=2,  # mostly TLS errors, such as an invalid certificate, which are rarely transient
    status_forcelist=_TRANSIENT_STATUSES,
    backoff_factor=2,
    backoff_max=120,
    raise_on_status=False,
)


def fetch_size(url: str) -> int | None:
    """Return the size of `url` in bytes, or None if the server's HEAD response has none."""
    with _open_response("HEAD", url, _RETRY.new(total=MAX_HEAD_RETRIES), {}) as response:
        length = response.headers.get("Content-Length", "")
        if not (response.ok and length.isdecimal()) or _is_html(response):
            return None
        return int(length) or None


def fetch_file(url: str, path: Path, size: int | None, title: str) -> None:
    """Download `url` to `path`, resuming after the bytes that `path` already contains.

    The caller must verify the content. `size` is the expected size in bytes, if it is known.
    """
    path.touch()
    if path.stat().st_size == size:
        return
    if size and path.stat().st_size > size:
        path.write_bytes(b"")
    retry: Retry = _RETRY
    with open_progress_bar(title, size, "bytes") as update_progress:
        while True:
            offset = path.stat().st_size
            headers = {"Range": f"bytes={offset}-"} if offset else {}
            with _open_response("GET", url, retry, headers) as response:
                if offset and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    return  # the server has no bytes after `offset`
                response.raise_for_status()
                try:
                    _write_body(response, path, size, update_progress)
                    return
                except requests.RequestException as error:
                    body_error = ProtocolError(error)
                # The adapter retries only until the headers arrive, so the body is retried here.
                # A restart from byte 0 does not reset the retries, or it could repeat forever.
                is_resumed = response.status_code == HTTPStatus.PARTIAL_CONTENT
                if is_resumed and path.stat().st_size > offset:
                    retry = _RETRY
                else:
                    retry = response.raw.retries or retry
                retry = retry.increment("GET", url, error=body_error)
            retry.sleep()


def _write_body(
    response: requests.Response,
    path: Path,
    size: int | None,
    update_progress: Callable[[float], None],
) -> None:
    """Append a partial response to `path`, or overwrite `path` with a full response."""
    is_partial = response.status_code == HTTPStatus.PARTIAL_CONTENT
    _require_expected_body(response, path.stat().st_size if is_partial else 0, size)
    with path.open("ab" if is_partial else "wb") as file:
        update_progress(file.tell())
        for chunk in response.iter_content(_CHUNK_SIZE):
            file.write(chunk)
            update_progress(file.tell())
        # Without a Content-Length, urllib3 cannot distinguish a dropped connection from the end.
        if size and file.tell() < size:
            raise requests.ConnectionError(f"the response ended at byte {file.tell()} of {size}")


def _require_expected_body(response: requests.Response, offset: int, size: int | None) -> None:
    """Raise unless the body is the file from `offset` on. Proxies send error pages as 200."""
    length = response.headers.get("Content-Length", "")
    if _is_html(response):
        raise requests.ConnectionError("the server sent a web page instead of the file")
    if not response.headers.get("Content-Range", "bytes 0-").startswith(f"bytes {offset}-"):
        raise requests.ConnectionError(f"the response does not start at byte {offset}")
    if size and not offset and length.isdecimal() and int(length) != size:
        raise requests.ConnectionError(f"the response has {length} bytes, not {size}")


def _is_html(response: requests.Response) -> bool:
    return response.headers.get("Content-Type", "").startswith("text/html")


@contextmanager
def _open_response(
    method: str, url: str, retry: Retry, headers: dict[str, str]
) -> Iterator[requests.Response]:
    """Send a streaming request. HTTP errors, also those in the block, become `JetrayError`."""
    try:
        with requests.Session() as session:
            for prefix in ("http://", "https://"):
                session.mount(prefix, HTTPAdapter(max_retries=retry))
            with session.request(
                method, url, headers=_HEADERS | headers, stream=True, timeout=TIMEOUT_SECONDS
            ) as response:
                yield response
    except (requests.RequestException, MaxRetryError) as error:
        raise JetrayError(
            f"Cannot fetch {url}: {_format_cause(error)}. Run the same command to resume."
        ) from None


def _format_cause(error: BaseException) -> str:
    """Return the innermost message of `error`, which requests and urllib3 wrap several times."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"HTTP {error.response.status_code} {error.response.reason}"
    for nested in (*error.args, error.__cause__):
        if isinstance(nested, BaseException):
            return _format_cause(nested)
    return " ".join(str(error).split())[:200].rstrip(".")
