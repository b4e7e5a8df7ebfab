select entry_id, account_id, posted_at, kind, case when kind = 'payment' then -amount else amount end as amount
from {{ source('raw', 'ledger') }}
