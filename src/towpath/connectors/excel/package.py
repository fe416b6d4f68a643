"""Edit the XML parts of an xlsx file. Parts that are not asked for are copied as they are.

openpyxl would save only what it understands, and so drop charts, images and the results of every formula.
"""

import posixpath
import re
import shutil
import zipfile
from collections.abc import Iterable
from copy import deepcopy
from typing import IO, Any

from lxml import etree
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format
from openpyxl.xml.constants import ARC_CONTENT_TYPES, ARC_STYLE, ARC_WORKBOOK, REL_NS, SHEET_MAIN_NS, WORKSHEET_TYPE

from towpath.values.names import fold

MAIN = f"{{{SHEET_MAIN_NS}}}"
_LINKS = "xl/_rels/workbook.xml.rels"
_AFTER_CALCULATION = {"oleSize", "customWorkbookViews", "pivotCaches", "webPublishing", "fileRecoveryPr", "extLst"}


class Package:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._edited: dict[str, Any] = {}
        self._dropped: set[str] = set()
        self._styles: dict[tuple[int, str | None], int] = {}

    def part(self, name: str) -> Any:
        """Return the root element of a part, to be changed in place."""
        if name not in self._edited:
            self._edited[name] = etree.fromstring(self._archive.read(name), etree.XMLParser(resolve_entities=False))
        return self._edited[name]

    @property
    def first_day(self) -> int:
        settings = self.part(ARC_WORKBOOK).find(f"{MAIN}workbookPr")
        return 1_462 if settings is not None and settings.get("date1904") in ("1", "true") else 0

    def tabs(self) -> dict[str, str]:
        """Return the name of each tab's part, by the tab's title."""
        targets = {each.get("Id"): posixpath.join("/xl", each.get("Target"))[1:] for each in self.part(_LINKS)}
        sheets = self.part(ARC_WORKBOOK).find(f"{MAIN}sheets")
        return {each.get("name"): targets[each.get(f"{{{REL_NS}}}id")] for each in sheets}

    def tab(self, name: str) -> str:
        """Return the name of a tab's part, adding the tab if it is missing."""
        if found := [part for title, part in self.tabs().items() if fold(title) == fold(name)]:
            return found[0]
        sheets = self.part(ARC_WORKBOOK).find(f"{MAIN}sheets")
        links, types = self.part(_LINKS), self.part(ARC_CONTENT_TYPES)
        taken = " ".join([*self._archive.namelist(), *(each.get("Id") for each in links)])
        number = 1 + max(map(int, [*re.findall(r"\d+", taken), *(each.get("sheetId") for each in sheets)]))
        part, link = f"xl/worksheets/sheet{number}.xml", f"rId{number}"
        etree.SubElement(sheets, sheets[0].tag, {"name": name, "sheetId": str(number), f"{{{REL_NS}}}id": link})
        etree.SubElement(links, links[0].tag, Id=link, Type=f"{REL_NS}/worksheet", Target=f"/{part}")
        etree.SubElement(types, f"{{{types.nsmap[None]}}}Override", PartName=f"/{part}", ContentType=WORKSHEET_TYPE)
        self._edited[part] = etree.fromstring(f'<worksheet xmlns="{SHEET_MAIN_NS}"><sheetData/></worksheet>')
        return part

    def style_for(self, style: int, pattern: str | None) -> int:
        """Return a cell's style, changed only if it would show a date as a number or a number as a date."""
        if (style, pattern) not in self._styles:
            self._styles[style, pattern] = self._restyled(style, pattern)
        return self._styles[style, pattern]

    def _restyled(self, style: int, pattern: str | None) -> int:
        root = self.part(ARC_STYLE)
        styles, formats = root.find(f"{MAIN}cellXfs"), root.find(f"{MAIN}numFmts")
        if formats is None:
            root.insert(0, formats := etree.Element(f"{MAIN}numFmts"))
        codes = BUILTIN_FORMATS | {int(each.get("numFmtId")): each.get("formatCode") for each in formats}
        if is_date_format(codes.get(int(styles[style].get("numFmtId", 0)))) == bool(pattern):
            return style
        number = next((at for at, code in codes.items() if code == (pattern or "General")), max(163, *codes) + 1)
        if number not in codes:
            etree.SubElement(formats, f"{MAIN}numFmt", numFmtId=str(number), formatCode=pattern)
        changed = deepcopy(styles[style])
        changed.attrib.update({"numFmtId": str(number), "applyNumberFormat": "1"})
        styles.append(changed)
        for each in (styles, formats):
            each.set("count", str(len(each)))
        return len(styles) - 1

    def outdate(self, name: str) -> None:
        """Remove the saved results of the formulas that may depend on a tab, so that nobody reads stale ones."""
        book = self.part(ARC_WORKBOOK)
        others = {tab: part for tab, part in self.tabs().items() if fold(tab) != fold(name)}
        texts = {each.get("name"): each.text or "" for each in book.iter(f"{MAIN}definedName")}
        for tab, part in others.items():
            if re.search(rb"<(\w+:)?f[ >]", self._archive.read(part)):
                texts[tab] = " ".join(each.text or "" for each in self.part(part).iter(f"{MAIN}f"))
        stale = [name, "INDIRECT("]
        for changed in stale:  # the list grows as it is read
            word = fold(changed.replace("'", "''"))
            stale += [each for each, text in texts.items() if each not in stale and word in fold(text)]
        for part in [self.tab(name), *(others[tab] for tab in stale if tab in others)]:
            for formula in self.part(part).iter(f"{MAIN}f"):
                etree.strip_elements(formula.getparent(), f"{MAIN}v")
                formula.getparent().attrib.pop("t", None)
        if (calculation := book.find(f"{MAIN}calcPr")) is None:
            at = sum(etree.QName(each).localname not in _AFTER_CALCULATION for each in book.iterchildren("*"))
            book.insert(at, calculation := etree.Element(f"{MAIN}calcPr"))
        if calculation.get("fullCalcOnLoad") not in ("1", "true"):  # the results that remain were worked out
            calculation.attrib.update({"fullCalcOnLoad": "1", "calcCompleted": calculation.get("calcCompleted", "1")})
        # The list of cells with formulas. Excel rebuilds a missing one, but calls a wrong one damage.
        self._dropped.add("xl/calcChain.xml")
        for listing in (self.part(_LINKS), self.part(ARC_CONTENT_TYPES)):
            listing[:] = [each for each in listing if "calcChain" not in each.get("Target", each.get("PartName", ""))]

    def save(self, file: IO[bytes], part: str, content: Iterable[bytes]) -> None:
        """Write the file with `content` as `part`. That comes first, since making it may change the styles."""
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            with archive.open(part, "w") as member:
                member.writelines(content)
            for name in dict.fromkeys([*self._archive.namelist(), *self._edited]):
                if name != part and name not in self._dropped:
                    with archive.open(name, "w") as member:
                        if name in self._edited:
                            member.write(etree.tostring(self._edited[name], encoding="UTF-8", standalone=True))
                        else:
                            shutil.copyfileobj(self._archive.open(name), member)
