name: utility
profile: utility
models:
  utility:
    staging:
      +materialized: view
    marts:
      +materialized: "{{ env_var('MARTS', 'table') }}"
