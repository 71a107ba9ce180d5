{% set pou = pou | default(block) %}
{% for line in pou.heading %}
{{ line | comment if line else "" }}
{% endfor %}
{{ pou.kind }} {{ pou.name }}
{% for keyword, variables in [
    ("VAR_INPUT", pou.inputs), ("VAR_OUTPUT", pou.outputs), ("VAR CONSTANT", pou.constants), ("VAR", pou.local_variables)
] if variables %}
{{ keyword }}
{% for variable in variables %}
  {% set declaration %}
    {{ variable.name }} :
    {%- if variable.value is sequence %} ARRAY[0..{{ variable.value | length - 1 }}] OF {{ variable.kind }}
      {%- if variable.value is nonzero %} := [
        {% for line in variable.value | batch(10) %}
        {{ "" }}{% for value in line %}{{ literal(value, variable.kind) }}{{ "" if loop.last else ", " }}{% endfor %}{{ "]" if loop.last else ",\n" }}
        {%- endfor %}
      {% endif %}
    {% else %} {{ variable.kind }}
      {%- if variable.value or keyword == "VAR CONSTANT" %} := {{ literal(variable.value, variable.kind) }}{% endif %}
    {% endif %};
  {%- endset %}
{{ declaration.ljust(47) ~ " (* " ~ variable.meaning | comment_safe ~ " *)" if variable.meaning and not variable.rule or variable.output else declaration }}
{% endfor %}
END_VAR
{% endfor %}
{{ pou.body }}

END_{{ pou.kind }}
