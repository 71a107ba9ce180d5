# MOVED
# ruff: noqa
# fmt: off
from softgauge.assessment.comparison import ComparedRecipe as Entry
from softgauge.assessment.comparison import compared_recipes as make_entries
__all__ = ['Entry', 'make_entries']
