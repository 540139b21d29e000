# How many of an airport's flights are cancelled in a day, given its weather?
data:
  path: ../data/cancellations.csv
model:
  family: negative_binomial
  formula: cancelled ~ sqrt(rain) + visibility + temperature + origin + offset(log(flights))
inference:
  clusters: date
output: ../results/cancellations.json
