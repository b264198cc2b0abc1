"""Where rows come from and go to: sources, the Parquet sink and the ledger."""
