//! Jinja as dbt speaks it.
