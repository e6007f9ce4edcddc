"""The task that every framework is given: a program that fails, and then one that works."""

import io

import PIL.Image

FAILING = "print('looking')\nprice = prices['kettle']"
WORKING = "await price(sku='kettle') * 3"


def is_the_failure(text):
    return "looking" in text and "NameError" in text and "line 2" in text


def png(width=3, height=2):
    PIL.Image.new("1", (width, height)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


PNG = png()
DRAWING = f"display({{'text/plain': 'a dot', 'image/png': {PNG}}}, raw=True)\n"
NOT_A_NUMBER = "[float('nan')]"
IDLE = "def main(): pass"
"""It gets a note."""
