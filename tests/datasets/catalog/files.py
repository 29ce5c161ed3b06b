"""Writes the small videos and spreadsheets that the tests of lists need."""

import zipfile
from fractions import Fraction
from xml.sax.saxutils import escape

import av
import numpy as np

_OFFICE = "http://schemas.openxmlformats.org"
_OPEN_DOCUMENT = "urn:oasis:names:tc:opendocument:xmlns"


def write_video(path, seconds, fps=25):
    """Write a black video. A low frame rate makes a long video cheap."""
    path.parent.mkdir(parents=True, exist_ok=True)
    frame = av.VideoFrame.from_ndarray(np.zeros((24, 16), np.uint8), format="yuv420p")
    with av.open(str(path), "w", format="mp4") as container:
        stream = container.add_stream("mpeg4", Fraction(fps).limit_denominator(1001))
        stream.width, stream.height, stream.thread_count = 16, 16, 1
        for number in range(round(seconds * fps)):
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


class Time(float):
    """A number of seconds that a spreadsheet holds in a cell of the type time."""


def write_xlsx(path, *sheets):
    def cell(value):
        if isinstance(value, Time):
            return f'<c s="1"><v>{value / 86400}</v></c>'
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return f"<c><v>{value}</v></c>"

    main, kinds = (
        f"{_OFFICE}/spreadsheetml/2006/main",
        f"{_OFFICE}/officeDocument/2006/relationships",
    )

    def links(kind, targets):
        items = "".join(
            f'<Relationship Id="rId{number}" Type="{kinds}/{kind}" Target="{target}"/>'
            for number, target in enumerate(targets)
        )
        return (
            f'<Relationships xmlns="{_OFFICE}/package/2006/relationships">{items}</Relationships>'
        )

    numbers = range(len(sheets))
    names = "".join(f'<sheet name="Day {n}" sheetId="{n + 1}" r:id="rId{n}"/>' for n in numbers)
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("_rels/.rels", links("officeDocument", ["xl/workbook.xml"]))
        targets = [f"worksheets/sheet{number}.xml" for number in numbers]
        file.writestr("xl/_rels/workbook.xml.rels", links("worksheet", targets))
        workbook = f'<workbook xmlns="{main}" xmlns:r="{kinds}"><sheets>{names}</sheets></workbook>'
        file.writestr("xl/workbook.xml", workbook)
        styles = '<cellXfs><xf numFmtId="0"/><xf numFmtId="21"/></cellXfs>'  # 21 is h:mm:ss.
        file.writestr("xl/styles.xml", f'<styleSheet xmlns="{main}">{styles}</styleSheet>')
        for target, rows in zip(targets, sheets, strict=True):
            cells = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            sheet = f'<worksheet xmlns="{main}"><sheetData>{cells}</sheetData></worksheet>'
            file.writestr(f"xl/{target}", sheet)


def write_ods(path, rows):
    def cell(value):
        if isinstance(value, Time):
            time = f"PT{int(value // 3600):02}H{int(value // 60 % 60):02}M{value % 60:06.3f}S"
            return f'<table:table-cell office:value-type="time" office:time-value="{time}"/>'
        if isinstance(value, str):
            text = f"<text:p>{escape(value)}</text:p>"
            return f'<table:table-cell office:value-type="string">{text}</table:table-cell>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    cells = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    spaces = " ".join(
        f'xmlns:{name}="{_OPEN_DOCUMENT}:{name}:1.0"' for name in ("office", "table", "text")
    )
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", "<manifest/>")
        file.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="Sheet1">{cells}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
