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
