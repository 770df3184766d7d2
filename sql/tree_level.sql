-- Number one level of the spine, family by family. Ordering by the first leaf keeps the numbers the same
-- however the pieces of a split area are named.
COPY (
    WITH areas AS (
        SELECT
            {{ level | identifier }} AS id,
            {{ ("any_value(" ~ above[0] | identifier ~ ")") if above else "NULL" }} AS parent_id,
            min({{ leaf | identifier }}) AS first_leaf
        FROM {{ spine | parquet }}
        GROUP BY 1
    ), placed AS (
    {% if above %}
        SELECT areas.id, above.area AS parent, first_leaf
        FROM areas JOIN {{ above[1] | parquet }} AS above ON above.id = areas.parent_id
    {% else %}
        SELECT id, 0 AS parent, first_leaf FROM areas
    {% endif %}
    )
    SELECT (row_number() OVER (ORDER BY parent, first_leaf) - 1)::INTEGER AS area, id, parent::INTEGER AS parent
    FROM placed
    ORDER BY area
) TO {{ out | literal }} (FORMAT parquet, ROW_GROUP_SIZE 32768)
