-- A digest of some rows that does not depend on their order. If they are `grouped` by a second column, one a group.
SELECT sum(('0x' || digest[1:15])::BIGINT) || ':' || sum(('0x' || digest[16:30])::BIGINT)
FROM (SELECT md5(text) AS digest, * FROM ({{ texts }}) AS rows (text{{ ", part" if grouped }}))
{{ "GROUP BY part" if grouped }}
