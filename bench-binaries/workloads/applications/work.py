"""Builds, transforms and queries XML with lxml, and sums it up in small numpy arrays. The argument seeds it."""

import importlib
import random
import sys

# The type checker runs without them.
numpy, etree = map(importlib.import_module, ["numpy", "lxml.etree"])
STYLE = """<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform"><xsl:template match="/">
<ul><xsl:for-each select="//item[@price > 20]"><xsl:sort select="@name"/><li><xsl:value-of select="."/></li>
</xsl:for-each></ul></xsl:template></xsl:stylesheet>"""

generator, transform = random.Random(sys.argv[1]), etree.XSLT(etree.fromstring(STYLE))
largest = 40 if sys.argv[1] == "train" else 25
for _ in range(4000):
    order = etree.Element("order")
    for _ in range(generator.randint(4, largest)):
        name, price = f"part {generator.random():.4f}", str(generator.randint(1, 99))
        item = etree.SubElement(order, "item", name=name, price=price)
        item.text = "x" * generator.randint(1, 9)
    parsed = etree.fromstring(etree.tostring(order, pretty_print=True))
    prices = numpy.array(parsed.xpath("//item/@price"), dtype=float)
    bins = numpy.histogram(prices, bins=4)[0]
    line = numpy.polyfit(numpy.arange(len(prices)), numpy.sort(prices), 1).round(3)
    print(len(str(transform(parsed))), bins, line, numpy.percentile(prices, 75), numpy.unique(prices // 10).size)
