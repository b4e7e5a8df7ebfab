version: 2

models:
  - name: fct_payments
    description: Payments never change, but the loader may deliver one some hours late.
    columns:
      - name: payment_id
        data_tests: [unique, not_null]
      - name: order_id
        data_tests:
          - relationships:
              arguments:
                to: ref('fct_orders')
                field: order_id

  - name: dim_customers
    description: Each customer's present state, with the channel that was first seen for them.
    columns:
      - name: customer_id
        data_tests: [unique, not_null]

  - name: fct_events
    description: '{{ doc("fct_events") }}'
    columns:
      - name: event_id
        data_tests: [unique]

  - name: dim_products
    columns:
      - name: sku
        data_tests: [unique]

  - name: fct_orders
    columns:
      - name: order_id
        data_tests: [unique]
      - name: status
        description: '{{ doc("order_status") }}'
        data_tests:
          - accepted_values:
              arguments:
                values: [placed, shipped, returned]
