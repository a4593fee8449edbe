"""Writes a budget in the house layout: make.py FILE item=cost..."""

import sys

from openpyxl import Workbook
from openpyxl.styles import Font

path, *items = sys.argv[1:]
book = Workbook()
sheet = book.active
sheet.append(["Item", "Cost"])
for cell in sheet[1]:
    cell.font = Font(bold=True)
for item in items:
    name, cost = item.split("=")
    sheet.append([name, float(cost)])
sheet.append(["Total", f"=SUM(B2:B{len(items) + 1})"])
book.save(path)
