models:
  - name: fct_balances
    columns:
      - {name: entry_id, data_tests: [unique, not_null]}
  - name: dim_accounts
    columns:
      - {name: account_id, data_tests: [unique, not_null]}
  - name: fct_usage
    columns:
      - {name: charge, data_tests: [not_null]}
      - name: meter_id
        data_tests:
          - relationships: {arguments: {to: "ref('meter_history')", field: meter_id}}
