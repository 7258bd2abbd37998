"""PDF files, Word files and project folders to attach."""

import io
import zipfile

SCAN = b"q 612 0 0 792 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /RGB /F /AHx ID C80000> EI Q "
_WORD = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"


def lines(*texts):
    """What a page draws for these lines."""
    shown = b" ".join(b"(%s) '" % text.encode("cp1252") for text in texts)
    return b"BT /F 10 Tf 12 TL 50 750 Td %s ET" % shown


def pdf(*pages, trailer=b"", annotation=b""):
    kids = b" ".join(b"%d 0 R" % (5 + 2 * index) for index in range(len(pages)))
    form = (
        b"/AcroForm<</Fields[4 0 R]/DA(/F 10 Tf)/DR<</Font<</F 3 0 R>>>>>>" if annotation else b""
    )
    objects = [
        b"<</Type/Catalog/Pages 2 0 R%s>>" % form,
        b"<</Type/Pages/Count %d/Kids[%s]>>" % (len(pages), kids),
        b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>",
        annotation or b"null",
    ]
    for page in pages:
        objects += [
            b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Resources<</Font<</F 3 0 R>>>>"
            b"/Contents %d 0 R%s>>" % (len(objects) + 2, b"/Annots[4 0 R]" if annotation else b""),
            b"<</Length %d>>stream\n%s\nendstream" % (len(page), page),
        ]
    data, table = bytearray(b"%PDF-1.4\n"), [b"0000000000 65535 f \n"]
    for number, each in enumerate(objects, 1):
        table.append(b"%010d 00000 n \n" % len(data))
        data += b"%d 0 obj\n%s\nendobj\n" % (number, each)
    end = b"trailer<</Size %d/Root 1 0 R%s>>\nstartxref\n%d\n" % (len(table), trailer, len(data))
    return b"%sxref\n0 %d\n%s%s%%%%EOF\n" % (data, len(table), b"".join(table), end)


def paragraph(text, style=""):
    styled = f'<w:pPr><w:pStyle w:val="{style}"/></w:pPr>' if style else ""
    return f"<w:p>{styled}<w:r><w:t>{text}</w:t></w:r></w:p>"


def docx(body, comments=""):
    xml = f'<w:document xmlns:w="{_WORD}"><w:body>{body}</w:body></w:document>'
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", xml)
        if comments:
            archive.writestr(
                "word/comments.xml", f'<w:comments xmlns:w="{_WORD}">{comments}</w:comments>'
            )
    return file.getvalue()


def write_files(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
