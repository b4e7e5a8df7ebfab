select account_id, region, balance from {{ ref('dim_accounts') }} where balance > 0 order by balance desc, account_id limit 500
