select *, sum(amount) over (partition by account_id order by posted_at, entry_id rows unbounded preceding) as balance
from {{ ref('stg_ledger') }}
