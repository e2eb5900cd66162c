"""A Markdown extension that sets formulas in MathML, so the manual needs no script or network."""

import html
import re

from latex2mathml.converter import convert
from markdown import Extension
from markdown.postprocessors import Postprocessor

FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def render(match):
    return convert(html.unescape(match[2]), display="block" if match[1] == "div" else "inline")


class Formulas(Postprocessor):
    def run(self, text):
        return FORMULA.sub(render, text)


class MathML(Extension):
    def extendMarkdown(self, md):
        md.postprocessors.register(Formulas(md), "mathml", 0)
