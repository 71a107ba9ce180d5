# MOVED
# ruff: noqa
# fmt: off
from softgauge.report.fit_page import first_fit_html as first_fit_html
__all__ = ['first_fit_html']
