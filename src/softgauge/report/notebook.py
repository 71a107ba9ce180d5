# MOVED
# ruff: noqa
# fmt: off
from softgauge.report.fit_page import summary_html as summary_html
__all__ = ['summary_html']
