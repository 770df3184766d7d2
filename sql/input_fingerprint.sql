-- A digest of some rows that does not depend on their order.
SELECT sum(('0x' || digest[1:15])::BIGINT) || ':' || sum(('0x' || digest[16:30])::BIGINT)
FROM (SELECT md5(text) AS digest FROM ({{ texts }}) AS rows (text))
