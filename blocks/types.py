"""towpath's own block types."""

from prefect.blocks.core import Block
from pydantic import Field


class DuckDbDatabase(Block):
    """A DuckDB file, the warehouse that needs no account. Runs that meet at it wait their turn."""

    _block_type_name = "DuckDB Database"
    _block_type_slug = "duckdb-database"

    path: str = Field(description="The database file. In a pod, it must be on a mounted volume.")
    memory_limit: str = Field(
        default="512MB", pattern=r"^\d+(\.\d+)? ?[KMGT]i?B$", description="Past this, DuckDB works on disk."
    )
    wait_seconds: float = Field(default=600, ge=0, description="How long to wait while another program has the file.")


class ExcelWorkbook(Block):
    """An xlsx file, the spreadsheet that needs no account. Runs that write to it wait their turn."""

    _block_type_name = "Excel Workbook"
    _block_type_slug = "excel-workbook"

    path: str = Field(description="The file. In a pod, it must be on a mounted volume.")
    wait_seconds: float = Field(default=600, ge=0, description="How long to wait while another run writes to it.")
