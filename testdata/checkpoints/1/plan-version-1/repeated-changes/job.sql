SET 'table.exec.source.cdc-events-duplicate' = 'true';
CREATE TABLE t (id INT, v INT, PRIMARY KEY (id) NOT ENFORCED)
WITH ('path' = 't', 'format' = 'debezium-json', 'source.monitor-interval' = '20ms');
SELECT SUM(v) AS total FROM t;
