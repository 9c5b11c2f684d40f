"""An .xlsx archive as a set of parts, which are its files, and the relationships by which they name each other."""

import posixpath
from typing import IO
from xml.etree.ElementTree import Element, parse
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

from poet.errors import PoetError

# A zip bomb unpacks to more than both of these: a size, and a multiple of its own size.
MAX_UNPACKED_MEGABYTES = 100
MAX_COMPRESSION = 100


class Package:
    """An open archive of `size` bytes. Raises PoetError for a zip bomb, before anything is unpacked."""

    def __init__(self, archive: ZipFile, size: int) -> None:
        self.archive = archive
        self.members = {member.filename.replace("\\", "/").lower(): member for member in archive.infolist()}

        # zipfile unpacks no more than a member declares, but only under the two methods that a workbook may use.
        if any(member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for member in archive.infolist()):
            raise ValueError("it is compressed as no workbook is")
        unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > max(MAX_UNPACKED_MEGABYTES * 10**6, MAX_COMPRESSION * size):
            raise PoetError(
                f"it unpacks to {unpacked // 10**6:,} MB; the limit is {MAX_COMPRESSION} times a workbook's size, "
                f"or {MAX_UNPACKED_MEGABYTES} MB. Save it as CSV"
            )

    def member(self, part: str | None) -> ZipInfo | None:
        """Return a part's entry, or None if the archive lacks it."""
        return self.members.get((part or "").lower())

    def open(self, part: str) -> IO[bytes]:
        return self.archive.open(self.members[part.lower()])

    def parse(self, part: str | None) -> Element:
        """Return the root of a part's XML, which is an empty element if the archive lacks the part."""
        return parse(self.open(part)).getroot() if part and self.member(part) else Element("missing")

    def relationships(self, part: str) -> dict[str, str]:
        """Return what a part refers to, both by the relationship's id and by its type: a part, or an outside target."""
        folder, name = posixpath.split(part)
        targets = {}
        for relationship in self.parse(posixpath.join(folder, "_rels", f"{name}.rels")):
            target = relationship.get("Target", "")
            if relationship.get("TargetMode") != "External":
                target = posixpath.normpath(posixpath.join(folder, target)).lstrip("/")
            targets[relationship.attrib["Id"]] = target
            targets[posixpath.basename(relationship.attrib["Type"])] = target
        return targets


def attribute(element: Element, name: str) -> str:
    """Return an attribute in any namespace, or "". Strict workbooks have other namespaces than the usual ones."""
    return next((value for key, value in element.items() if key.rpartition("}")[2] == name), "")
