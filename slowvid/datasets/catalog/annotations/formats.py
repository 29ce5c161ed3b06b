"""Opens a list or an annotation file of any format as a table. Its content decides the reader."""

import io
import os
import re
import zipfile
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element

from defusedxml import DefusedXmlException, ElementTree

from slowvid.config import CfgNode
from slowvid.datasets.catalog.annotations.boris import boris_header, read_boris
from slowvid.datasets.catalog.annotations.cvat import read_cvat
from slowvid.datasets.catalog.annotations.elan import read_elan
from slowvid.datasets.catalog.annotations.label_studio import is_label_studio, read_label_studio
from slowvid.datasets.catalog.annotations.published import read_published
from slowvid.datasets.catalog.annotations.source import Annotation, AnnotationSource
from slowvid.datasets.catalog.annotations.table import AnnotationTable
from slowvid.datasets.catalog.annotations.via import is_via, read_via
from slowvid.datasets.catalog.folders import VIDEO_EXTENSION
from slowvid.datasets.catalog.label_files import UNREAD_FOLDER_PREFIXES, walk
from slowvid.datasets.tables.sheets import SHEET_EXTENSIONS, SheetTable
from slowvid.datasets.tables.table import JsonLinesTable, Table
from slowvid.utils.errors import UserError
from slowvid.utils.files import is_folder, pathmgr, read_json

_XML_EXTENSIONS = (".xml", ".eaf", ".zip")
_FILES_OF_A_FOLDER = (".json", ".csv", ".tsv", *_XML_EXTENSIONS, *SHEET_EXTENSIONS)
_CVAT_FILE = "annotations.xml"
_JSON_START = re.compile(r'\s*(\[\s*)?(\{\s*("|$)|\[\s*$)')
_XML_START = re.compile(r"\s*<(\?xml|[\w:]+[ >])")
_KNOWN_FORMATS = (
    "slowvid reads the JSON export of Label Studio (not JSON-MIN), projects of VIA 3, CVAT for "
    "video, ELAN's .eaf files, and the events that BORIS exports. For localisation it also reads "
    "ActivityNet's JSON. Convert anything else to a CSV file with the columns path, label, and "
    "perhaps start and end."
)


def open_table(path: str, cfg: CfgNode) -> Table:
    """Open a list, a spreadsheet, an annotation file or a folder of annotation files.

    Args:
        path: The file or folder.
        cfg: The config.

    Raises:
        UserError: The file cannot be read, or is JSON or XML of an unknown form.
    """
    source = AnnotationSource(path, cfg)
    if not is_folder(path):
        content = _read_file(path, source)
        return content if isinstance(content, Table) else AnnotationTable(path, content, source)
    annotations = []
    for file in _annotation_files(path, cfg.OUTPUT_DIR):
        content = _read_file(file, source)
        if isinstance(content, Table):
            raise UserError(
                f"{file} is not an annotation tool's export, and a folder that is named as a list "
                "may hold only those. Name the file itself, or move it out of the folder."
            )
        annotations += content
    if not annotations:
        raise UserError(f"{path} is a folder without annotation files. {_KNOWN_FORMATS}")
    return AnnotationTable(path, annotations, source)


def files_of_list(path: str, output_dir: str) -> list[str]:
    """Return the files that `open_table` reads for `path`, in a run that writes to `output_dir`."""
    return list(_annotation_files(path, output_dir)) if is_folder(path) else [path]


def is_json_of_a_tool(content: Any) -> bool:
    """Whether parsed JSON is the export of an annotation tool that has a reader."""
    return is_label_studio(content) or is_via(content)


def _annotation_files(root: str, output_dir: str) -> Iterator[str]:
    """Yield the annotation files in a folder, and those of ELAN and CVAT at any depth."""
    for folder, subfolders, files in walk(root):
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not name.startswith(UNREAD_FOLDER_PREFIXES)
            and os.path.realpath(os.path.join(folder, name)) != os.path.realpath(output_dir)
        )
        endings = _FILES_OF_A_FOLDER if folder == root else (".eaf", _CVAT_FILE)
        for name in sorted(files):
            if name.lower().endswith(endings) and not name.startswith((".", "~$")):
                yield os.path.join(folder, name)


def _read_file(path: str, source: AnnotationSource) -> Table | list[Annotation]:
    """Return a file's annotations or, if it is a plain list, its table."""
    try:
        content = _open_file(path, source)
        return content if isinstance(content, Table) else list(content)
    except (
        AttributeError,
        IndexError,
        KeyError,
        TypeError,
        ValueError,
        ZeroDivisionError,
    ) as error:
        raise UserError(
            f"{path} does not have the form that its tool writes ({error!r}). Export it again."
        ) from None


def _open_file(path: str, source: AnnotationSource) -> Table | Iterator[Annotation]:
    name = path.lower()
    if name.endswith(".json"):
        return _read_json(path, source)
    if name.endswith(_XML_EXTENSIONS):
        return _read_xml(path, source)
    if name.endswith(".jsonl"):
        return JsonLinesTable(path, VIDEO_EXTENSION)
    table_class = SheetTable if name.endswith(SHEET_EXTENSIONS) else Table
    table = table_class(path, VIDEO_EXTENSION)
    if not table.separators:
        if _JSON_START.match(table.first_characters):
            return _read_json(path, source)
        if _XML_START.match(table.first_characters):
            return _read_xml(path, source)
    if not source.cfg.DATA.STRICT_TABLES:
        return table
    if header := boris_header(table):
        return read_boris(table, header, source)
    return read_published(table, source) or table


def _read_json(path: str, source: AnnotationSource) -> Iterator[Annotation]:
    content = read_json(path)
    if is_label_studio(content):
        return read_label_studio(path, content, source)
    if is_via(content):
        return read_via(path, content, source)
    raise UserError(f"{path} is JSON of an unknown form. {_KNOWN_FORMATS}")


def _read_xml(path: str, source: AnnotationSource) -> Iterator[Annotation]:
    root = _parse_xml(path)
    if root.tag == "ANNOTATION_DOCUMENT":
        return read_elan(path, root, source)
    if root.tag == "annotations":
        return read_cvat(path, root, source)
    raise UserError(f"{path} is XML of an unknown form. {_KNOWN_FORMATS}")


def _parse_xml(path: str) -> Element:
    """Parse an XML file, or the one in CVAT's ZIP file, without entities or any request."""
    try:
        with pathmgr.open(path, "rb") as file:
            content = file.read()
        if path.lower().endswith(".zip"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                if _CVAT_FILE not in archive.namelist():
                    raise UserError(f"{path} holds no {_CVAT_FILE}. {_KNOWN_FORMATS}")
                content = archive.read(_CVAT_FILE)
        return ElementTree.fromstring(content, forbid_dtd=True)
    except DefusedXmlException:
        raise UserError(f"{path} has a DOCTYPE, which is not read. Remove it.") from None
    except ElementTree.ParseError as error:
        raise UserError(f"{path} is not valid XML: {error}.") from None
    except (OSError, LookupError, zipfile.BadZipFile) as error:
        raise UserError(f"Cannot read {path}: {error}.") from None
