-- The groups that some columns make of the first rows: how many there are, in how many runs of adjacent rows they
-- stand, and for each of the columns `numbers`, the share of groups whose rows it numbers from 1 without gap or repeat.
-- Rows with 0 are passed over. No other n powers of 2 add up to 2^1 + ... + 2^n.
WITH keyed AS (
    SELECT {% for column in numbers %}{{ column }}, {% endfor %}hash({{ key | join(", ") }}) AS id, id IS DISTINCT FROM lag(id) OVER (ORDER BY rowid) AS starts
    FROM first_rows
    WHERE rowid < {{ rows }} AND NOT regexp_matches({{ key[-1] }}, {{ blank | literal }})
), groups AS (
    SELECT
    {% for column in numbers %}
        sum(2 ** least(try_cast({{ column }} AS DOUBLE), 99)) FILTER ({{ column }} <> '0')
            = 2 ** (count(*) FILTER ({{ column }} <> '0') + 1) - 2 AS numbered_{{ column }},
    {% endfor %}
        count(*) AS size,
        count(*) FILTER (starts) AS runs
    FROM keyed
    GROUP BY id
)
SELECT
    coalesce(sum(size), 0), count(*), coalesce(sum(runs), 0)
    {% for column in numbers %}, coalesce(avg(coalesce(numbered_{{ column }}, false)::INTEGER), 0){% endfor %}

FROM groups
