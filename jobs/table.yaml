# Scores a feature table each night, and only what is new: corert schedule jobs/table.yaml
input: ../datasets/customers.parquet
output: ../out/table
model: ../datasets/churn-model
keep: [id]
max_errors: 0
schedule: "30 2 * * *"
timezone: Europe/Berlin
