# Days at an airport are calm or disrupted. What does each kind cancel, and what weather brings it?
data:
  path: ../data/cancellations.csv
model:
  family: mixture
  components: 2
  component_family: binomial
  formula: cancelled ~ visibility + origin
  trials: flights
  shared: [origin]
  membership: sqrt(rain) + visibility + temperature
inference:
  clusters: date
output: ../results/segments.json
