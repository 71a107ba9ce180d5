
IF NOT (Passed OR Failed) THEN
    {% for input in block.inputs %}
    Tested.{{ input.name }} := T_{{ input.name }}[Row]{{ " <> 0" if input.kind == "BOOL" else "" }};
    {% endfor %}
    {{ block.name ~ "(Tested)" if logix else "Tested()" }};
    Calls := Calls + 1;
    IF Calls = LastCall[Row] THEN
        {% for output in block.outputs %}
        {% if output.kind == "REAL" %}
        Failed := Failed OR NOT (ABS(Tested.{{ output.name }} - T_{{ output.name }}[Row]) <= Tolerance);
        {% elif output.kind == "DINT" %}
        Failed := Failed OR (Tested.{{ output.name }} <> T_{{ output.name }}[Row]);
        {% else %}
        Failed := Failed OR (Tested.{{ output.name }} XOR (T_{{ output.name }}[Row] <> 0));
        {% endif %}
        {% endfor %}
        IF Row < {{ rows - 1 }} THEN
            Row := Row + 1;
        ELSE
            Passed := NOT Failed;
        END_IF;
    END_IF;
END_IF;
