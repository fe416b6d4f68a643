"""An xlsx file as a workbook."""

from collections.abc import Sequence

from towpath.core import Connector
lazy from towpath.connectors.excel.workbook import check_tab_name


def _check_names(tab: str, columns: Sequence[str]) -> None:
    check_tab_name(tab)


connector = Connector(
    "Excel",
    "excel-workbook",
    "towpath.blocks.types:ExcelWorkbook",
    workbook="towpath.connectors.excel.workbook:from_block",
    local_path="path",
    check_names=_check_names,
)
