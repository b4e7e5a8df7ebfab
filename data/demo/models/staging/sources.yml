version: 2

sources:
  - name: shop
    description: Exports of a tea shop's systems. Each load is a folder, with a file for each table.
    meta:
      external_location: "raw/*/{name}.csv"
    tables:
      - name: app_log
      - name: customers
      - name: events
      - name: orders
      - name: payments
      - name: products
      - name: page_views
        description: 12,000 made-up views a day, which is enough for maintaining a table to pay.
        meta:
          external_location: "raw/*/page_views.parquet"
