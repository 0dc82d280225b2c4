import sys

from .pages import FOLDER, pages
from .source import undescribed

for name, text in pages().items():
    (FOLDER / name).write_text(text, encoding="utf-8")
if undescribed:
    sys.exit("\n".join(f"No description: {each}" for each in undescribed))
