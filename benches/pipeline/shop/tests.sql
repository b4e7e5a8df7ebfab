-- The data tests of project/models/marts/tests.yml, for DuckDB.
select count(*) from (select order_item_key from fct_order_items where order_item_key is not null group by 1 having count(*) > 1);
select count(*) from (select 1 from fct_order_items where order_item_key is null);
select count(*) from (select order_id from fct_orders where order_id is not null group by 1 having count(*) > 1);
select count(*) from (select 1 from fct_orders where order_id is null);
select count(*) from (select 1 from fct_orders c anti join dim_customers p on c.customer_id = p.customer_id);
select count(*) from (select customer_id from dim_customers where customer_id is not null group by 1 having count(*) > 1);
select count(*) from (select 1 from dim_customers where customer_id is null);
select count(*) from (select event_id from fct_events where event_id is not null group by 1 having count(*) > 1);
select count(*) from (select 1 from fct_events where event_id is null);
