# Scores yesterday's partition each morning, with a model that is retrained every week.
# Each day has an output folder of its own, so past days stay as their week's model left them.
# Point the three paths at your own data. To fill in a past day with the model of its time:
#   corert run jobs/weekly-model.yaml --date 2026-03-04
input: ../data/customers/day={date-1}
output: ../out/churn/day={date-1}
model: ../data/models/churn-{date:%G-W%V}
keep: [id]
schedule: "0 6 * * *"
timezone: America/New_York
