"""An MkDocs hook that shows, under each Python block, what it prints and what it draws.

The pages keep plain fences, so they read well without the site. markdown-exec runs the blocks of a
page in one session.
"""

import io
import os
import re
import tempfile
from base64 import b64encode
from html import escape

import matplotlib.pyplot as plt
import pandas as pd

BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_FOLDER = tempfile.TemporaryDirectory()  # For the files that examples write.


def on_config(config):
    os.environ["TQDM_DISABLE"] = "1"
    plt.switch_backend("agg")
    pd.set_option("display.width", 100, "display.max_columns", 12, "display.precision", 3)


def on_page_markdown(markdown, page, **_):
    fence = f'```python exec="on" session="{page.file.src_uri}" workdir="{_FOLDER.name}"'
    draw = f"import runpy; print(runpy.run_path({__file__!r})['pictures']())"

    def run(block):
        shown = f'```python\n{block[1]}```\n\n{fence} result="text"\n{block[1]}```'
        return f'{shown}\n\n{fence} html="on"\n{draw}\n```'

    return BLOCK.sub(run, markdown)


def pictures():
    """The open figures as HTML, which closes them."""
    images = []
    for figure in map(plt.figure, plt.get_fignums()):
        figure.savefig(png := io.BytesIO(), format="png", dpi=110)
        titles = "; ".join(filter(None, (ax.get_title("left") for ax in figure.axes)))
        source = f"data:image/png;base64,{b64encode(png.getvalue()).decode()}"
        images.append(f'<p><img alt="{escape(titles)}" src="{source}"></p>')
    plt.close("all")
    return "".join(images)
