-- The data tests of project/models/marts/tests.yml, for DuckDB.
select count(*) from (select entry_id from fct_balances where entry_id is not null group by 1 having count(*) > 1);
select count(*) from fct_balances where entry_id is null;
select count(*) from (select account_id from dim_accounts where account_id is not null group by 1 having count(*) > 1);
select count(*) from dim_accounts where account_id is null;
select count(*) from fct_usage where charge is null;
select count(*) from fct_usage u anti join meter_history m on u.meter_id = m.meter_id;
