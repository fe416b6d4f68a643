"""towpath's own block type for Google. It is apart from the others, since importing Google's SDK takes a second."""

from prefect.blocks.core import Block
from prefect_gcp import GcpCredentials
from pydantic import Field


class GoogleSheet(Block):
    """A Google spreadsheet, which must be shared with the service account."""

    _block_type_name = "Google Sheet"
    _block_type_slug = "google-sheet"

    spreadsheet: str = Field(description="Its URL, id or title. A title also needs the Drive API.")
    credentials: GcpCredentials = Field(description="The service account.")
    endpoint: str | None = Field(default=None, description="A URL that stands in for Google's, such as a proxy's.")
