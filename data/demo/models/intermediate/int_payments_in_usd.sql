select
    payments.payment_id,
    payments.created_at,
    round(payments.amount * rates.usd_rate, 2) as amount_usd
from {{ ref('fct_payments') }} as payments
inner join {{ ref('exchange_rates') }} as rates on rates.currency = payments.currency
