"""Workbooks with a sheet's XML as given, which no library would write."""

import io
import zipfile

from support.needs import module

ROW_ATTRIBUTES = 'customFormat="false" ht="12.8" hidden="false" customHeight="false" outlineLevel="0" collapsed="false"'
"""What LibreOffice writes on every row."""


def text_cell(text):
    return f'<c t="inlineStr"><is><t>{text}</t></is></c>'


def row(number, *cells, attributes=""):
    return f'<row r="{number}" {attributes}>{"".join(cells)}</row>'


def workbook(path, rows, dimension="A1"):
    module("openpyxl").Workbook().save(empty := io.BytesIO())
    with zipfile.ZipFile(empty) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in (name for name in old.namelist() if "sheet1" not in name):
            new.writestr(name, old.read(name))
        with new.open("xl/worksheets/sheet1.xml", "w") as sheet:
            sheet.write(b'<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main">')
            sheet.write(f'<dimension ref="{dimension}"/><sheetData>'.encode())
            sheet.writelines(map(str.encode, rows))
            sheet.write(b"</sheetData></worksheet>")
    return path
