"""Requests about one Google spreadsheet, and their errors as ours."""

import re
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import gspread
from google.auth.credentials import Scoped
from gspread.urls import DRIVE_FILES_API_V3_URL, SPREADSHEET_URL

from towpath.connectors.google_errors import google_errors
from towpath.errors import DataError, StalePlanError, TowpathError, TransientError

T = TypeVar("T")
BACK_OFF_SECONDS = (1, 2, 4, 8, 16, 32)  # together over a minute, which is what Google's quotas count in
TIMEOUT_SECONDS = (20, 200)  # Google itself gives up after 180
_SHEETS = "https://www.googleapis.com/auth/spreadsheets"
_DRIVE = "https://www.googleapis.com/auth/drive.metadata.readonly"
_ID = re.compile(r"https://docs\.google\.com/spreadsheets/(?:u/\d+/)?d/([\w-]+).*|([\w-]{40,})", re.ASCII)


class _Client(gspread.HTTPClient):
    endpoint: str | None = None

    def request(self, method: str, endpoint: str, *args: Any, **options: Any) -> Any:
        if self.endpoint:
            endpoint = re.sub(r"^https://[^/]+", self.endpoint.rstrip("/"), endpoint)
        return super().request(method, endpoint, *args, **options)


class GoogleApi:
    def __init__(self, credentials: Any, spreadsheet: str, endpoint: str | None = None) -> None:
        self.name = spreadsheet
        found = _ID.fullmatch(spreadsheet.strip())
        self._id = found and (found[1] or found[2])
        if isinstance(credentials, Scoped):  # the block's own scope is one that Sheets does not take
            credentials = credentials.with_scopes([_SHEETS] + [_DRIVE] * (not found))
        self._credentials = credentials
        self._client = _Client(credentials)
        self._client.endpoint = endpoint
        self._client.set_timeout(TIMEOUT_SECONDS)

    @property
    def _account(self) -> str:
        return str(getattr(self._credentials, "service_account_email", "the account"))

    @cached_property
    def id(self) -> str:
        """gspread would take the first file with the title, even from the bin."""
        if self._id:
            return self._id
        title = self.name.replace("\\", "\\\\").replace("'", "\\'")
        query = f"name = '{title}' and mimeType = 'application/vnd.google-apps.spreadsheet' and trashed = false"
        search = {"q": query, "supportsAllDrives": "true", "includeItemsFromAllDrives": "true"}
        ids: list[str] = []
        while True:
            page = self._call(lambda: self._client.request("get", DRIVE_FILES_API_V3_URL, search).json())
            ids += [file["id"] for file in page.get("files", [])]
            if "nextPageToken" not in page:
                break
            search["pageToken"] = page["nextPageToken"]
        if not ids:
            raise DataError(f"No spreadsheet called `{self.name}` is shared with {self._account}. Share it.")
        if len(ids) > 1:
            raise DataError(
                f"{len(ids)} spreadsheets are called `{self.name}`: {', '.join(ids)}. Give the block one id."
            )
        return ids[0]

    def get(self, fields: str, cells: str | None = None) -> bytes:
        """The JSON as it came."""
        url, options = SPREADSHEET_URL % self.id, {"fields": fields} | ({"ranges": cells} if cells else {})
        return bytes(self._call(lambda: self._client.request("get", url, options).content))

    def put_values(self, start: str, rows: list[list[Any]]) -> None:
        """RAW, so that no text is taken for a formula or a number."""
        id = self.id
        self._call(lambda: self._client.values_update(id, start, {"valueInputOption": "RAW"}, {"values": rows}))

    def change(self, requests: list[dict[str, Any]]) -> None:
        """All of them or none."""
        id = self.id
        self._call(lambda: self._client.batch_update(id, {"requests": requests}), can_repeat=False)

    def _call(self, request: Callable[[], T], *, can_repeat: bool = True) -> T:
        """A request that met a rate limit was not carried out. One that met an outage may have been."""
        delays = iter(BACK_OFF_SECONDS)
        while True:
            try:
                with google_errors(f"Reaching the spreadsheet {self.name}"):
                    return request()
            except gspread.exceptions.APIError as error:
                is_limited = error.response.status_code == 429 or "ratelimitexceeded" in error.response.text.lower()
                fault, is_safe = self._fault(error, is_limited), is_limited or can_repeat
            except TransientError as error:
                fault, is_safe = error, can_repeat
            if type(fault) is not TransientError or not is_safe or (delay := next(delays, None)) is None:
                raise fault from None
            time.sleep(delay)

    def _fault(self, error: gspread.exceptions.APIError, is_limited: bool) -> TowpathError:
        status, text = error.response.status_code, str(error.error.get("message"))[:500]
        if is_limited or status >= 500:
            return TransientError(f"Google answered {status} for the spreadsheet {self.name}.", text)
        if disabled := re.search(r"(Google \w+ API) has not been used in project (\S+)", text):
            by_id = " Or give the block the spreadsheet's URL, which needs no Drive API." * ("Drive" in disabled[1])
            return DataError(f"Enable the {disabled[1]} in project {disabled[2]}, in the Cloud console.{by_id}", text)
        if re.search("already exists|No (grid|sheet) with id", text):
            return StalePlanError(f"The tabs of {self.name} changed while it was written.", text)
        remedy = {
            403: f"Share it with {self._account}, as an editor if it is written to.",
            404: "Check the block's `spreadsheet`.",
        }.get(status, "")
        if "protected" in text:
            remedy = f"Let {self._account} edit the protected cells."
        elif "scopes" in text:
            remedy = f"The credentials need the scope {_SHEETS}."
        elif "not supported for this document" in text:
            remedy = "It is an Excel file. Save it as a Google Sheet."
        return DataError(f"Google refused a request for the spreadsheet {self.name} ({status}). {remedy}".strip(), text)
