{% set pou = self_test %}
{% include "block.st" %}
