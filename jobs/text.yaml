# Embeds the sample reviews: corert run jobs/text.yaml
# Relative paths start at this file's folder.
input: ../datasets/reviews.parquet
output: ../out/text
model: hf://Xenova/all-MiniLM-L6-v2
column: text
task: embed
keep: [id]
