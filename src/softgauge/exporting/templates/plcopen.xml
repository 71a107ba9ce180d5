<?xml version="1.0" encoding="utf-8"?>
{# PLCopen TC6 XML 2.01, with nothing that 2.0 lacks. #}
{% macro declared(section, variables, constant=false) %}
{% if variables %}
        <{{ section }}{% if constant %} constant="true"{% endif %}>
{% for variable in variables %}
          <variable name="{{ variable.name }}">
  {% if variable.value is sequence %}
            <type><array><dimension lower="0" upper="{{ variable.value | length - 1 }}"/><baseType><{{ variable.kind }}/></baseType></array></type>
    {% if variable.value is nonzero %}
            <initialValue><arrayValue>
      {% for value in variable.value %}
              <value><simpleValue value="{{ literal(value, variable.kind) }}"/></value>
      {% endfor %}
            </arrayValue></initialValue>
    {% endif %}
  {% elif variable.kind == block.name %}
            <type><derived name="{{ variable.kind }}"/></type>
  {% else %}
            <type><{{ variable.kind }}/></type>
    {% if variable.value or constant %}
            <initialValue><simpleValue value="{{ literal(variable.value, variable.kind) }}"/></initialValue>
    {% endif %}
  {% endif %}
  {% if variable.meaning %}
            <documentation><xhtml xmlns="http://www.w3.org/1999/xhtml">{{ variable.meaning | comment_safe }}</xhtml></documentation>
  {% endif %}
          </variable>
{% endfor %}
        </{{ section }}>
{% endif %}
{% endmacro %}
<project xmlns="http://www.plcopen.org/xml/tc6_0201">
  <fileHeader companyName="" productName="softgauge" productVersion="" creationDateTime="1970-01-01T00:00:00"/>
  <contentHeader name="{{ block.name }}">
    <coordinateInfo>
      <fbd><scaling x="1" y="1"/></fbd>
      <ld><scaling x="1" y="1"/></ld>
      <sfc><scaling x="1" y="1"/></sfc>
    </coordinateInfo>
  </contentHeader>
  <types>
    <dataTypes/>
    <pous>
{% for pou, kind in (block, "functionBlock"), (self_test, "program") %}
    <pou name="{{ pou.name }}" pouType="{{ kind }}">
      <interface>
{{ declared("inputVars", pou.inputs) }}{{ declared("outputVars", pou.outputs) -}}
{{ declared("localVars", pou.constants, constant=true) }}{{ declared("localVars", pou.local_variables) }}      </interface>
      <body>
        <ST><xhtml xmlns="http://www.w3.org/1999/xhtml">{% for line in pou.heading %}
{{ line | comment if line else "" }}
{% endfor %}
{{ pou.body }}
</xhtml></ST>
      </body>
    </pou>
{% endfor %}
    </pous>
  </types>
  <instances><configurations/></instances>
</project>
