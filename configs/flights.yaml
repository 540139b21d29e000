# How late does a flight from New York arrive? A cumulative logit model of five ordered bands.
# Hour and distance have one slope for all bands; the airport's effect may differ between them.
data:
  path: ../data/flights.parquet
model:
  family: cumulative
  formula: delay ~ hour + np.log(distance) + origin
  levels: [early, on_time, late, very_late, severe]
  shared: [hour, np.log(distance)]
output: ../results/flights.json
