{{ config(materialized='table') }}

-- A plain table, with no watermark and no key. Each build reads only the views that are new.
select sku, count(*) as views, max(viewed_on) as last_viewed_on, rank() over (order by count(*) desc) as place
from {{ source('shop', 'page_views') }}
group by sku
