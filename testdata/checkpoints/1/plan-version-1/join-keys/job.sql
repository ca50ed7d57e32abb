CREATE TABLE t (k INT, val STRING, n INT, d INT) WITH ('path' = 't', 'format' = 'csv', 'source.monitor-interval' = '20ms');
SELECT SUM(a.n) AS total
FROM t AS a JOIN t AS b ON a.k = b.k JOIN t AS c ON a.d + b.d = c.d * 2 AND b.k = c.k CROSS JOIN (VALUES (1)) AS one(x);
