-- Keeps the revenue of each region up to date in PostgreSQL, from PostgreSQL's own changes.
CREATE TABLE customers (
  id INT PRIMARY KEY NOT ENFORCED,
  region STRING
) WITH (
  'connector' = 'postgres-cdc',
  'hostname' = '127.0.0.1', 'port' = '${PORT}', 'database-name' = '${DATABASE}',
  'username' = '${USER}', 'password' = '${PASSWORD}',
  'table-name' = 'customers', 'slot.name' = 'revenue_customers');

CREATE TABLE orders (
  id BIGINT PRIMARY KEY NOT ENFORCED,
  customer_id INT,
  amount DECIMAL(12, 2)
) WITH (
  'connector' = 'postgres-cdc',
  'hostname' = '127.0.0.1', 'port' = '${PORT}', 'database-name' = '${DATABASE}',
  'username' = '${USER}', 'password' = '${PASSWORD}',
  'table-name' = 'orders', 'slot.name' = 'revenue_orders');

CREATE TABLE revenue (
  region STRING PRIMARY KEY NOT ENFORCED,
  orders BIGINT,
  amount DECIMAL(38, 2)
) WITH (
  'connector' = 'jdbc',
  'url' = 'jdbc:postgresql://127.0.0.1:${PORT}/${DATABASE}',
  'username' = '${USER}', 'password' = '${PASSWORD}',
  'table-name' = 'revenue');

INSERT INTO revenue
SELECT c.region, COUNT(*), SUM(o.amount)
FROM orders o JOIN customers c ON o.customer_id = c.id
GROUP BY c.region;
